"""Ranks tools for a request in plain words."""

import heapq
from collections.abc import Mapping, Sequence
from typing import Any

from trunkline.routing.keywords import KeywordIndex, fields_of
from trunkline.routing.meanings import index_meanings

# Longer than any request, and a bound on the work that one can cause.
_QUERY_CHARACTERS = 500
# What a likeness of meaning, which is at most 1, is worth in keyword score.
_MEANING_WEIGHT = 18


class ToolIndex:
    """An immutable index over tool definitions, which may be malformed. Slow to build, quick to search.

    `model` is the folder of a sentence model. Without one, only keywords count.
    """

    def __init__(self, tools: Sequence[Mapping[str, Any]], model: str | None = None) -> None:
        fields = [fields_of(tool) for tool in tools]
        self._keywords = KeywordIndex(fields)
        self._likeness = index_meanings(fields, model) if model and tools else None
        self._named: dict[str, list[int]] = {}
        # Exposed names go in first, so that one beats the same name under a prefix.
        names = [(position, tool.get("name")) for position, tool in enumerate(tools)]
        for position, name in names + [(position, tool.name) for position, tool in enumerate(fields)]:
            if isinstance(name, str):
                self._named.setdefault(name.casefold(), []).append(position)

    def search(self, query: str, limit: int) -> list[int]:
        """Return the positions of at most `limit` tools, best first."""
        query = query[:_QUERY_CHARACTERS].strip()
        if not query or limit < 1:
            return []
        scores = self._keywords.scores(query)
        if self._likeness:
            likeness = enumerate(self._likeness(query))
            scores = {
                position: scores.get(position, 0) + _MEANING_WEIGHT * like for position, like in likeness
            }
        ranked = heapq.nsmallest(limit, scores, key=lambda position: (-scores[position], position))
        return list(dict.fromkeys(self._named.get(query.casefold(), []) + ranked))[:limit]
