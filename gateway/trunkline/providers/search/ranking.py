"""Ranks tools for a request in plain words."""

import heapq
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

from trunkline.providers.search.keywords import KeywordIndex, ToolText, tool_text

# Longer than any request, and a bound on the work that one can cause.
QUERY_CHARACTERS = 500
# What the best keyword score is worth beside a likeness of meaning, which is about 1 at most.
_WORDS_BESIDE_MEANING = 0.4
# How many of the likest tools compete even if they share no word with the request.
_LIKEST = 100


class ToolIndex:
    """An index over tool definitions, which may be malformed. Slow to build, quick to search."""

    def __init__(self) -> None:
        self.tools: list[ToolText] = []
        self._keywords = KeywordIndex()
        self._exposed: dict[str, list[int]] = {}
        self._unprefixed: dict[str, list[int]] = {}

    def build(self, definitions: Iterable[Mapping[str, Any]]) -> Generator[None, None, None]:
        for position, definition in enumerate(definitions):
            self.tools.append(tool := tool_text(definition))
            if isinstance(name := definition.get("name"), str):
                self._exposed.setdefault(name.casefold(), []).append(position)
                self._unprefixed.setdefault(tool.name.casefold(), []).append(position)
            yield
        yield from self._keywords.build(self.tools)

    def named(self, query: str) -> list[int]:
        """Return the tools whose name this is, with their prefix and then without."""
        name = query.strip().casefold()
        return self._exposed.get(name, []) + self._unprefixed.get(name, [])

    def search(
        self, query: str, limit: int, likeness: Sequence[float] = ()
    ) -> Generator[None, None, list[int]]:
        """Return at most `limit` positions, best first. `likeness` is each tool's, by meaning."""
        query = query[:QUERY_CHARACTERS].strip()
        if not query or limit < 1:
            return []
        likest = heapq.nlargest(_LIKEST, range(len(likeness)), key=likeness.__getitem__)
        scores = yield from self._keywords.scores(query, likest)
        if likeness:
            # Never scaled up, or a request that shares no word would go by the smallest hints.
            scale = _WORDS_BESIDE_MEANING / max(2, *scores.values())
            scores = {position: scale * score + likeness[position] for position, score in scores.items()}
        ranked = heapq.nsmallest(limit, scores, key=lambda position: (-scores[position], position))
        return list(dict.fromkeys(self.named(query) + ranked))[:limit]
