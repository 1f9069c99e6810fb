"""Scores tools by the words that they share with a request: BM25F over names, descriptions and parameters."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import Any, NamedTuple

from trunkline.providers.search.synonyms import Idea, expand, reading_verbs, wants_to_read
from trunkline.providers.search.words import terms


class Fields(NamedTuple):
    server: str
    name: str
    title: str
    # The description's first sentence says what a tool does. The rest often says what it does not.
    summary: str
    details: str
    parameters: str
    read_only: bool


_WEIGHTS = {"server": 2, "name": 3, "title": 1, "summary": 2, "details": 0.5, "parameters": 0.4}
# BM25's k1 and b: how soon repeats stop counting, and how much a long field is discounted.
_SATURATION = 1.2
_LENGTH_DISCOUNT = 0.4
# What a synonym is worth beside the request's own word.
_SYNONYM = 0.9
# Added to the score of a tool's words. Fitted to the benchmark's tuning requests.
# Its server is about the request's subject, though the tool itself may not mention it.
_SUBJECT = 1.3
# It reads if the request does, and writes if the request does not.
_INTENT = 0.9
# The request covers its name, and the name is short: the general tool goes before its special cases.
_WHOLE_NAME = 1.7
_LONG_NAME = -1.1

# A query runs on the event loop, so its work has a bound that no text and no catalog can raise.
_QUERY_TERMS = 100
_CANDIDATES = 500
_RESPELLED_WORDS, _SPELLINGS = 3, 200
# And one huge definition must not hold up the index.
_FIELD_CHARACTERS = 4000
_SCHEMA_TEXTS = 400


def fields_of(tool: Mapping[str, Any]) -> Fields:
    """Return what is searched of a definition. Whatever is malformed counts as empty."""
    server, _, name = _text(tool.get("name")).rpartition("__")
    summary, *details = re.split(r"(?<=[.!?])\s|\n\n", _text(tool.get("description")).strip(), maxsplit=1)
    parameters = " ".join(islice(_schema_texts(tool.get("inputSchema")), _SCHEMA_TEXTS))
    hints = tool.get("annotations")
    read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    title = _text(tool.get("title"))
    return Fields(server, name, title, summary, "".join(details), _text(parameters), read_only)


class KeywordIndex:
    def __init__(self, tools: Sequence[Fields]) -> None:
        self._servers = [tool.server for tool in tools]
        self._names = [frozenset(terms(f"{tool.server} {tool.name}")) for tool in tools]
        actions = [set(terms(tool.name)).difference(terms(tool.server)) for tool in tools]
        self._reads = [
            tool.read_only or bool(action & reading_verbs())
            for tool, action in zip(tools, actions, strict=True)
        ]
        self._priors = [_LONG_NAME * math.log1p(len(action)) for action in actions]
        counts: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
        for field, weight in _WEIGHTS.items():
            texts = [terms(getattr(tool, field)) for tool in tools]
            average = sum(map(len, texts)) / max(1, sum(map(bool, texts)))
            for position, words in enumerate(texts):
                for term, count in Counter(words).items():
                    discount = 1 - _LENGTH_DISCOUNT + _LENGTH_DISCOUNT * len(words) / average
                    counts[term][position] += weight * count / discount
        # For each term, how strongly each tool has it, highest first, and the average in each server.
        self._in_tools: dict[str, dict[int, float]] = {}
        self._in_servers: dict[str, dict[str, float]] = {}
        self._by_start: defaultdict[str, list[str]] = defaultdict(list)
        sizes = Counter(self._servers)
        for term, found in counts.items():
            self._by_start[term[:2]].append(term)
            best_first = sorted(found.items(), key=lambda item: -item[1])
            self._in_tools[term] = {position: n / (n + _SATURATION) for position, n in best_first}
            averages = self._in_servers[term] = defaultdict(float)
            for position, strength in self._in_tools[term].items():
                averages[self._servers[position]] += strength / sizes[self._servers[position]]

    def scores(self, query: str, also: Iterable[int] = (), word_weight: float = 1) -> dict[int, float]:
        """Return the scores of the likeliest tools, and of those in `also`, by position."""
        ideas = expand(query)
        if not any(self._matches(ideas)):
            ideas = [self._respell(term) for term in terms(query)[:_RESPELLED_WORDS]]
        matches = sorted(self._matches(ideas), reverse=True)[:_QUERY_TERMS]
        candidates = set(also)
        for _, term, _ in matches:
            candidates.update(islice(self._in_tools[term], max(0, _CANDIDATES - len(candidates))))
        servers = {self._servers[position] for position in candidates}

        best: defaultdict[int, dict[int, float]] = defaultdict(dict)
        shares: defaultdict[tuple[str, int], float] = defaultdict(float)
        for weight, term, idea in matches:
            in_tools, in_servers, so_far = self._in_tools[term], self._in_servers[term], best[idea]
            for position in in_tools.keys() & candidates:
                # An idea counts once for a tool, however many of its wordings the tool has.
                so_far[position] = max(so_far.get(position, 0), weight * in_tools[position])
            for server in in_servers.keys() & servers:
                shares[server, idea] += weight * in_servers[server]
        subjects = dict.fromkeys(servers, 0.0)
        for (server, _), share in shares.items():
            # The root favours a server that knows all of the ideas over one that repeats one.
            subjects[server] += _SUBJECT * math.sqrt(share)

        wanted = set().union(*(idea.own | idea.synonyms for idea in ideas))
        reading = wants_to_read(query)
        totals = {
            position: self._priors[position]
            + subjects[self._servers[position]]
            + _INTENT * (self._reads[position] == reading)
            + _WHOLE_NAME * len(self._names[position] & wanted) / (len(self._names[position]) or 1)
            for position in candidates
        }
        for found in best.values():
            for position, score in found.items():
                totals[position] += word_weight * score
        return totals

    def _matches(self, ideas: list[Idea]) -> Iterator[tuple[float, str, int]]:
        """Yield the weight of each term that some tool has, the term, and the number of its idea."""
        for number, idea in enumerate(ideas):
            known = self._in_tools.keys() & (idea.own | idea.synonyms)
            holders = {term: len(self._in_tools[term]) for term in known}
            for term, count in holders.items():
                weight = self._rarity(count)
                if term not in idea.own:
                    # "Grab" is a rare word for a common idea, and says little more than "get".
                    weight = _SYNONYM * math.sqrt(weight * self._rarity(sum(holders.values())))
                yield weight, term, number

    def _respell(self, term: str) -> Idea:
        """Take an unknown term for a slip of the keys, or for the start of a word."""
        known = self._by_start.get(term[:2], [])[:_SPELLINGS]
        longer = [other for other in known if other.startswith(term)]
        return Idea(frozenset(), frozenset(get_close_matches(term, known, cutoff=0.75) + longer))

    def _rarity(self, holders: int) -> float:
        total = len(self._names)
        return math.log((total + 1) / (min(holders, total) + 0.5))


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
