"""Ranks tools for a request in plain words."""

import heapq
from collections.abc import Mapping, Sequence
from typing import Any

from trunkline.providers.search.keywords import KeywordIndex, fields_of
from trunkline.providers.search.meanings import index_meanings

# Longer than any request, and a bound on the work that one can cause.
_QUERY_CHARACTERS = 500
# What a likeness of meaning, which is at most 1, is worth in keyword score.
_MEANING_WEIGHT = 16
# Shared words count for less beside the model, which has seen them too.
_WORDS_BESIDE_MEANING = 0.5
# How many of the likest tools compete even if they share no word with the request.
_LIKEST = 100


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
        if self._likeness:
            likeness = self._likeness(query)
            likest = heapq.nlargest(_LIKEST, range(len(likeness)), key=likeness.__getitem__)
            scores = self._keywords.scores(query, likest, _WORDS_BESIDE_MEANING)
            for position in scores:
                scores[position] += _MEANING_WEIGHT * likeness[position]
        else:
            scores = self._keywords.scores(query)
        ranked = heapq.nsmallest(limit, scores, key=lambda position: (-scores[position], position))
        return list(dict.fromkeys(self._named.get(query.casefold(), []) + ranked))[:limit]
