"""Scores tools by the words that they share with a request: BM25F over names, descriptions and parameters.

Each word of the request is an idea, which a tool can match by that word or by related ones. Building and
scoring are generators, which yield wherever the event loop may do other work.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from trunkline.protocol.wire import readable
from trunkline.providers.search.expansion import Idea, expand, has_reading_verb, wants_to_read, with_synonyms
from trunkline.providers.search.spelling import Spellings
from trunkline.providers.search.words import terms


class ToolText(NamedTuple):
    """What is searched of a tool's definition."""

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
_SATURATION = 2.0
_LENGTH_DISCOUNT = 0.4
# A tool's best wording of an idea counts in full, and its others for this much.
_FURTHER_WORDINGS = 0.3
# Its server is about the request's subject, though the tool itself may not mention it.
_SERVER_SUBJECT = 0.7
# It reads if the request does, and writes if the request does not.
_INTENT = 0.5
# The request covers its name: the general tool goes before its special cases.
_WHOLE_NAME = 1.5
# What a near spelling is worth, and how much a wording has to be worth for its own to be tried.
_SLIP, _CLOSE_WORDING = 0.7, 0.5

# A query's work has a bound that no text and no catalog can raise.
_QUERY_TERMS = 400
_CANDIDATES = 1000
_RESPELLED_WORDS = 3
# And one huge definition must not hold up the index.
_FIELD_CHARACTERS = 4000
_SCHEMA_TEXTS = 400


def tool_text(tool: Mapping[str, Any]) -> ToolText:
    """Return what is searched of a definition. Whatever is malformed counts as empty."""
    server, _, name = _text(tool.get("name")).rpartition("__")
    summary, *details = re.split(r"(?<=[.!?])\s|\n\n", _text(tool.get("description")).strip(), maxsplit=1)
    parameters = " ".join(islice(_schema_texts(tool.get("inputSchema")), _SCHEMA_TEXTS))
    hints = tool.get("annotations")
    read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    title = _text(tool.get("title"))
    return ToolText(server, name, title, summary, "".join(details), _text(parameters), read_only)


class KeywordIndex:
    """An inverted index, which is empty until `build` has run."""

    def __init__(self) -> None:
        self._servers: list[str] = []
        self._names: list[frozenset[str]] = []
        self._reads: list[bool] = []
        # For each term, how strongly each tool has it, highest first, and the average in each server.
        self._in_tools: dict[str, dict[int, float]] = {}
        self._in_servers: dict[str, dict[str, float]] = {}
        self._spellings = Spellings()

    def build(self, tools: Sequence[ToolText]) -> Generator[None, None, None]:
        for tool in tools:
            self._servers.append(tool.server)
            self._names.append(frozenset(terms(f"{tool.server} {tool.name}")))
            self._reads.append(tool.read_only or has_reading_verb(terms(tool.name)))
            yield
        counts: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
        for field, weight in _WEIGHTS.items():
            texts = []
            for tool in tools:
                texts.append(tuple(terms(getattr(tool, field))))
                yield
            average = sum(map(len, texts)) / max(1, sum(map(bool, texts)))
            for position, words in enumerate(texts):
                for term, count in Counter(words).items():
                    discount = 1 - _LENGTH_DISCOUNT + _LENGTH_DISCOUNT * len(words) / average
                    counts[term][position] += weight * count / discount
                yield
        sizes = Counter(self._servers)
        while counts:
            term, found = counts.popitem()
            self._spellings.add(term)
            best_first = sorted(found, key=found.__getitem__, reverse=True)
            self._in_tools[term] = {at: found[at] / (found[at] + _SATURATION) for at in best_first}
            averages = self._in_servers[term] = defaultdict(float)
            for position, strength in self._in_tools[term].items():
                averages[self._servers[position]] += strength / sizes[self._servers[position]]
            yield

    def scores(self, query: str, also: Iterable[int] = ()) -> Generator[None, None, dict[int, float]]:
        """Return the scores of the likeliest tools, and of those in `also`, by position."""
        ideas = []
        for written in expand(query):
            ideas.append(self._with_slips(written))
            yield
        if not any(self._matches(ideas)):
            words = terms(query)[:_RESPELLED_WORDS]
            ideas = [Idea(term, 1, dict.fromkeys(self._spellings.loosely_like(term), 1)) for term in words]
        matches = sorted(self._matches(ideas), reverse=True)[:_QUERY_TERMS]
        candidates = set(also)
        for _, term, _ in matches:
            candidates.update(islice(self._in_tools[term], max(0, _CANDIDATES - len(candidates))))
        servers = {self._servers[position] for position in candidates}

        reading, said = wants_to_read(query), with_synonyms(idea.term for idea in ideas)
        totals = {
            position: _INTENT * (self._reads[position] == reading)
            + _WHOLE_NAME * len(self._names[position] & said) / (len(self._names[position]) or 1)
            for position in candidates
        }
        best: defaultdict[int, dict[int, float]] = defaultdict(dict)
        shares: defaultdict[tuple[str, int], float] = defaultdict(float)
        for weight, term, idea in matches:
            in_tools, in_servers, so_far = self._in_tools[term], self._in_servers[term], best[idea]
            for position in in_tools.keys() & candidates:
                score, before = weight * in_tools[position], so_far.get(position, 0)
                so_far[position] = max(score, before)
                totals[position] += _FURTHER_WORDINGS * min(score, before) + max(0, score - before)
            for server in in_servers.keys() & servers:
                shares[server, idea] += weight * in_servers[server]
            yield
        subjects = dict.fromkeys(servers, 0.0)
        for (server, _), share in shares.items():
            # The root favours a server that knows all of the ideas over one that repeats one.
            subjects[server] += _SERVER_SUBJECT * math.sqrt(share)
        return {position: total + subjects[self._servers[position]] for position, total in totals.items()}

    def _matches(self, ideas: list[Idea]) -> Iterator[tuple[float, str, int]]:
        """Yield the weight of each term that some tool has, the term, and the number of its idea."""
        for number, idea in enumerate(ideas):
            known = self._in_tools.keys() & {idea.term, *idea.related}
            holders = {term: len(self._in_tools[term]) for term in known}
            rarity_of_idea = self._rarity(sum(holders.values()))
            for term, count in holders.items():
                weight = self._rarity(count)
                if term != idea.term:
                    # "Grab" is a rare word for a common idea, and says little more than "get".
                    weight = idea.related[term] * math.sqrt(weight * rarity_of_idea)
                yield idea.weight * weight, term, number

    def _with_slips(self, idea: Idea) -> Idea:
        """Add near spellings of the idea's wordings that no tool has. Either side may have made the slip."""
        slips = {
            other: _SLIP * weight
            for term, weight in (idea.related | {idea.term: 1}).items()
            if weight > _CLOSE_WORDING and term not in self._in_tools
            for other in self._spellings.one_slip_from(term)
        }
        return idea._replace(related=slips | idea.related)

    def _rarity(self, holders: int) -> float:
        total = len(self._servers)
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
    return readable(value, _FIELD_CHARACTERS) if isinstance(value, str) else ""
