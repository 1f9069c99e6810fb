"""Ranks tools for a request in plain words, by BM25F over names, descriptions and parameters."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from trunkline.routing.words import terms

# What a word counts for in a tool's name, its title, its description and its parameters.
_FIELD_WEIGHTS = (4.0, 2.0, 1.0, 0.3)
# BM25's usual k1 and b: how soon repeats stop counting, and how much a long field is discounted.
_SATURATION = 1.2
_LENGTH_DISCOUNT = 0.75

# A query runs on the event loop, so its work has a bound that no text and no catalog can raise.
_QUERY_CHARACTERS = 1000
_QUERY_TERMS = 48
_CANDIDATES = 1000
# And one huge definition must not hold up the index.
_FIELD_CHARACTERS = 4000
_SCHEMA_TEXTS = 400


class ToolIndex:
    """An immutable index over tool definitions, which may be malformed."""

    def __init__(self, tools: Sequence[Mapping[str, Any]]) -> None:
        self._named: dict[str, list[int]] = {}
        for position, tool in enumerate(tools):
            name = _text(tool.get("name"))
            for alias in {name.casefold(), name.partition("__")[2].casefold()} - {""}:
                self._named.setdefault(alias, []).append(position)
        self._scores = _score_terms(tools)

    def search(self, query: str, limit: int) -> list[int]:
        """Return the positions of at most `limit` matching tools, best first."""
        query = query[:_QUERY_CHARACTERS]
        known = [self._scores[term] for term in dict.fromkeys(terms(query)) if term in self._scores]
        totals: dict[int, float] = {}
        # Rare terms say most, so they pick the candidates.
        for scores in sorted(known, key=len)[:_QUERY_TERMS]:
            for position in islice(scores, _CANDIDATES - len(totals)):
                totals.setdefault(position, 0)
            for position in totals.keys() & scores.keys():
                totals[position] += scores[position]
        ranked = heapq.nsmallest(limit, totals, key=lambda position: (-totals[position], position))
        exact = self._named.get(query.strip().casefold(), [])
        return list(dict.fromkeys(exact + ranked))[: max(limit, 0)]


def _score_terms(tools: Sequence[Mapping[str, Any]]) -> dict[str, dict[int, float]]:
    """Return, for each term, what it scores in each tool that has it, highest first."""
    frequencies: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    for weight, texts in zip(_FIELD_WEIGHTS, zip(*map(_fields, tools), strict=True), strict=False):
        field = [terms(text[:_FIELD_CHARACTERS]) for text in texts]
        average = sum(map(len, field)) / max(1, sum(map(bool, field)))
        for position, words in enumerate(field):
            for term, count in Counter(words).items():
                discount = 1 - _LENGTH_DISCOUNT + _LENGTH_DISCOUNT * len(words) / average
                frequencies[term][position] += weight * count / discount
    scores = {}
    for term, found in frequencies.items():
        rarity = math.log(1 + (len(tools) - len(found) + 0.5) / (len(found) + 0.5))
        best_first = sorted(found.items(), key=lambda item: -item[1])
        scores[term] = {position: rarity * count / (count + _SATURATION) for position, count in best_first}
    return scores


def _fields(tool: Mapping[str, Any]) -> tuple[str, ...]:
    parameters = " ".join(islice(_schema_texts(tool.get("inputSchema")), _SCHEMA_TEXTS))
    return _text(tool.get("name")), _text(tool.get("title")), _text(tool.get("description")), parameters


def _schema_texts(schema: Any) -> Iterator[str]:
    """Yield a schema's property names, descriptions and allowed values, outermost first."""
    queue = [schema]
    for node in queue:
        if isinstance(node, list):
            queue += node
        elif isinstance(node, dict):
            yield _text(node.get("description"))
            for key in ("properties", "enum"):
                if isinstance(node.get(key), dict | list):
                    yield from map(_text, node[key])
            queue += node.values()


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
