"""What a provider found, and the tool result that says so."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent
from pydantic import BaseModel, Field

from trunkline_backends.dns.question import Question

LONGEST_TTL = 3600


class Record(BaseModel, frozen=True):
    """One DNS record."""

    name: str
    type: str
    value: str


@dataclass
class Answer:
    """What a provider found for one name and one record type."""

    records: list[Record]
    # Seconds for which the answer holds.
    ttl: int
    exists: bool = True
    # Why there is no answer, and whether asking again may help.
    failure: str | None = None
    is_passing: bool = True


# Answers by record type: all that were asked for, and any others that came with them.
Provider = Callable[[Question], Awaitable[dict[str, Answer]]]


class Lookup(BaseModel):
    """The result of a DNS lookup."""

    domain: str = Field(description="The name that was looked up, in ASCII")
    exists: bool
    records: list[Record]
    failures: dict[str, str] = Field(description="Why a record type got no answer, by type")
    # A remaining TTL would be wrong in a cached copy; a point in time stays true.
    expiresAt: datetime


def to_result(question: Question, answers: dict[str, Answer]) -> CallToolResult:
    """Merge the answers for a question's types. Raises `ToolError` if all of them failed."""
    failures = {kind: why for kind in question.types if (why := answers[kind].failure) is not None}
    found = {kind: answers[kind] for kind in question.types if kind not in failures}
    if not found:
        first = answers[question.types[0]]
        advice = " Try again later." if first.is_passing else ""
        raise ToolError(f"The lookup of {question.name} failed: {first.failure}.{advice}")
    # An alias comes with every answer, and is shown once.
    records = list(dict.fromkeys(record for answer in found.values() for record in answer.records))
    exists = any(answer.records or answer.exists for answer in found.values())
    # Beside records, the mere absence of another type does not shorten the result's life.
    ttls = [answer.ttl for answer in found.values() if answer.records or not (records and answer.exists)]
    ttl = 0 if failures else min(*ttls, LONGEST_TTL)
    lines = [f"{record.type} : {record.value}" for record in records]
    if not exists:
        lines.append(f"No such name: {question.name}")
    elif not lines:
        lines.append(f"{question.name} has no records of type {', '.join(found)}")
    lines += [f"The lookup of {kind} records failed: {why}" for kind, why in failures.items()]
    lookup = Lookup(
        domain=question.name,
        exists=exists,
        records=records,
        failures=failures,
        expiresAt=datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=ttl),
    )
    return CallToolResult(
        content=[TextContent(type="text", text="\n".join(lines))],
        structured_content=lookup.model_dump(mode="json"),
        _meta={"trunkline/ttlMs": ttl * 1000},
    )
