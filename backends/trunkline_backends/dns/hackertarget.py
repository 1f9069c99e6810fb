"""Answers from the HackerTarget API."""

import re
from urllib.parse import urljoin

import httpx
from mcp.server.mcpserver.exceptions import ToolError

from trunkline_backends.dns.answer import Answer, Record
from trunkline_backends.dns.question import Question

KEY_VARIABLE = "HACKERTARGET_API_KEY"
# The service gives no TTLs.
_TTL = 300
# What its two endpoints return. They take no type, so the absence of any other says nothing.
_FORWARD_TYPES, _REVERSE_TYPES = ("A", "AAAA", "CNAME", "MX", "NS", "SOA", "TXT"), ("PTR",)
_RECORD = re.compile(r"^([A-Z][A-Z0-9]*) : (.*\S)", re.MULTILINE)


class HackerTarget:
    """A provider that gets all of a name's usual records in one HTTP request."""

    def __init__(self, url: str, key: str) -> None:
        self._url = url
        self._key = key
        self._client = httpx.AsyncClient(timeout=10)

    async def ask(self, question: Question) -> dict[str, Answer]:
        known = _FORWARD_TYPES if question.address is None else _REVERSE_TYPES
        answers = {kind: _cannot_tell(kind) for kind in question.types if kind not in known}
        if len(answers) < len(question.types):
            records = await self._records(question)
            for kind in {*known, *(record.type for record in records)}:
                answers[kind] = Answer([record for record in records if record.type == kind], _TTL)
        return answers

    async def _records(self, question: Question) -> list[Record]:
        if question.address is None:
            response = await self._get(self._url, question.name)
            found = [pair for pair in _RECORD.findall(response.text) if pair[0] != "ERROR"]
        else:
            response = await self._get(urljoin(self._url.rstrip("/"), "reversedns/"), question.address)
            names = re.findall(rf"^{re.escape(question.address)}[ ,](\S+)", response.text, re.MULTILINE)
            found = [("PTR", name) for name in names]
        # Errors come as status 200 with a sentence, so anything that is not records is one.
        if not (response.is_success and found):
            raise ToolError(self._explain(response))
        return [Record(name=question.name, type=kind, value=value) for kind, value in found]

    async def _get(self, url: str, query: str) -> httpx.Response:
        try:
            return await self._client.get(
                url, params={"q": query} | ({"apikey": self._key} if self._key else {})
            )
        except httpx.HTTPError as error:
            # The error's text may hold the URL, and so the key.
            raise ToolError(
                f"HackerTarget gave no answer ({type(error).__name__}). Try again later."
            ) from None

    def _explain(self, response: httpx.Response) -> str:
        said = response.text.replace(self._key, "[key]") if self._key else response.text
        message = f"HackerTarget gave no records (status {response.status_code}): {said.strip()[:200]!r}."
        if response.status_code == 429 or said.startswith("API count exceeded"):
            return f"{message} The quota is used up: try again later, or set {KEY_VARIABLE}."
        return message


def _cannot_tell(kind: str) -> Answer:
    why = f"HackerTarget cannot tell whether there are {kind} records. Use --provider system for those"
    return Answer([], 0, failure=why, is_passing=False)
