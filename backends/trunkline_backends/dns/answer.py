"""What a provider found, and the tool result that says so."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from mcp.types import CallToolResult, TextContent
from pydantic import BaseModel, Field

from trunkline_backends.dns.question import Question

_LONGEST_TTL = 3600


class Record(BaseModel, frozen=True):
    name: str
    type: str
    value: str


@dataclass
class Answer:
    records: list[Record]
    # Seconds for which the answer holds.
    ttl: int
    exists: bool = True
    # Why a type got no answer, by type.
    failures: dict[str, str] = field(default_factory=dict)


class Lookup(BaseModel):
    domain: str = Field(description="The name that was looked up, in ASCII")
    exists: bool
    records: list[Record]
    failures: dict[str, str] = Field(description="Why a record type got no answer, by type")
    # A remaining TTL would be wrong in a cached copy; a point in time stays true.
    expiresAt: datetime


def to_result(question: Question, answer: Answer) -> CallToolResult:
    ttl = 0 if answer.failures else min(answer.ttl, _LONGEST_TTL)
    lines = [f"{record.type} : {record.value}" for record in answer.records]
    if not answer.exists:
        lines.append(f"No such name: {question.name}")
    elif not lines:
        answered = [kind for kind in question.types if kind not in answer.failures]
        lines.append(f"{question.name} has no records of type {', '.join(answered)}")
    lines += [f"The lookup of {kind} records failed: {why}" for kind, why in answer.failures.items()]
    lookup = Lookup(
        domain=question.name,
        exists=answer.exists,
        records=answer.records,
        failures=answer.failures,
        expiresAt=datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=ttl),
    )
    return CallToolResult(
        content=[TextContent(type="text", text="\n".join(lines))],
        structured_content=lookup.model_dump(mode="json"),
        _meta={"trunkline/ttlMs": ttl * 1000},
    )
