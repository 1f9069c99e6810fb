"""Scores tools by the words that they share with a request: BM25F over names, descriptions and parameters."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from trunkline.routing.synonyms import expand
from trunkline.routing.words import terms


class Fields(NamedTuple):
    server: str
    name: str
    title: str
    # The description's first sentence says what a tool does. The rest often says what it does not.
    summary: str
    details: str
    parameters: str


_WEIGHTS = {"server": 2, "name": 3, "title": 1, "summary": 2, "details": 0.5, "parameters": 0.4}
# BM25's k1 and b: how soon repeats stop counting, and how much a long field is discounted.
_SATURATION = 1.2
_LENGTH_DISCOUNT = 0.4
# The extra share for a tool whose whole name the request covers, over its more specific neighbours.
_WHOLE_NAME_BONUS = 0.7

# A query runs on the event loop, so its work has a bound that no text and no catalog can raise.
_QUERY_TERMS = 100
_CANDIDATES = 500
# And one huge definition must not hold up the index.
_FIELD_CHARACTERS = 4000
_SCHEMA_TEXTS = 400


def fields_of(tool: Mapping[str, Any]) -> Fields:
    """Return a definition's texts. Whatever is malformed counts as empty."""
    server, _, name = _text(tool.get("name")).rpartition("__")
    summary, *details = re.split(r"(?<=[.!?])\s|\n\n", _text(tool.get("description")).strip(), maxsplit=1)
    parameters = " ".join(islice(_schema_texts(tool.get("inputSchema")), _SCHEMA_TEXTS))
    return Fields(server, name, _text(tool.get("title")), summary, "".join(details), _text(parameters))


class KeywordIndex:
    def __init__(self, tools: Sequence[Fields]) -> None:
        self._names = [frozenset(terms(f"{tool.server} {tool.name}")) for tool in tools]
        counts: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
        for field, weight in _WEIGHTS.items():
            texts = [terms(getattr(tool, field)) for tool in tools]
            average = sum(map(len, texts)) / max(1, sum(map(bool, texts)))
            for position, words in enumerate(texts):
                for term, count in Counter(words).items():
                    discount = 1 - _LENGTH_DISCOUNT + _LENGTH_DISCOUNT * len(words) / average
                    counts[term][position] += weight * count / discount
        # For each term, what it scores in each tool that has it, highest first.
        self._scores: dict[str, dict[int, float]] = {}
        for term, found in counts.items():
            rarity = math.log(1 + (len(tools) - len(found) + 0.5) / (len(found) + 0.5))
            best_first = sorted(found.items(), key=lambda item: -item[1])
            self._scores[term] = {position: rarity * n / (n + _SATURATION) for position, n in best_first}

    def scores(self, query: str) -> dict[int, float]:
        """Return the scores of the likeliest tools, by position."""
        ideas = expand(query)
        matches = [
            (idea, weight, self._scores[term])
            for idea, wordings in enumerate(ideas)
            for term, weight in wordings.items()
            if term in self._scores
        ]
        # The request's own words go first, and among them the rare ones, which say most.
        matches.sort(key=lambda match: (-match[1], len(match[2])))
        candidates: set[int] = set()
        best: dict[tuple[int, int], float] = {}
        for idea, weight, scores in matches[:_QUERY_TERMS]:
            candidates.update(islice(scores, _CANDIDATES - len(candidates)))
            for position in candidates & scores.keys():
                # An idea counts once for a tool, however many of its wordings the tool has.
                best[position, idea] = max(best.get((position, idea), 0), weight * scores[position])
        totals: defaultdict[int, float] = defaultdict(float)
        for (position, _), score in best.items():
            totals[position] += score
        wanted = set().union(*ideas)
        for position in totals:
            if name := self._names[position]:
                totals[position] *= 1 + _WHOLE_NAME_BONUS * len(name & wanted) / len(name)
        return totals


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
    return value[:_FIELD_CHARACTERS] if isinstance(value, str) else ""
