"""Other wordings of a request, since a tool's author seldom picked the same words as its user."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from trunkline.providers.search.words import terms

# What another word is worth beside the request's own: a synonym, its subject, a word of the same subject.
_SYNONYM, _SUBJECT, _SAME_SUBJECT = 0.7, 0.6, 0.3
# Common in requests and rare in descriptions, so their rarity overrates them.
_VAGUE = """
    help look find provide give get make know tell show use able way good best new specific various variety
    different current information details recommend suggest suggestions interested try really very more most
    all other such include related regarding assist assistance possible thanks hi hello hey yes no not up out
    when where who why one now well much many great appreciate comprehensive particular certain available
    based additionally kindly ensure order around over
"""
_VAGUE_WEIGHT = 0.3
_ABBREVIATIONS = {
    "pr": "pull request",
    "prs": "pull request",
    "mr": "merge request",
    "js": "javascript",
    "env": "environment",
    "dm": "direct message",
}
_READING_VERBS = "get list search read retrieve find describe show query fetch"

# People give a value where a description names its kind.
_WEB_ENDINGS = r"(?:com|org|net|io|dev)\b"
_KINDS = {
    r"\b[A-Z][A-Z0-9]+-\d+\b": "issue key",
    r"#\d": "issue pull request number",
    r"\w@\w": "email",
    rf"https?://|\w\.{_WEB_ENDINGS}": "url",
    rf"\w\.(?!{_WEB_ENDINGS})[a-z]\w{{1,3}}\b": "file",
    r"\w\.docx?\b": "word document",
    r"\w\.xls[xm]?\b": "excel workbook",
    r"\w\.(?:png|jpe?g|gif|webp)\b": "image",
    r"\d\.\d+, ?-?\d+\.\d": "coordinates",
    r"localhost:\d": "port",
    r"\b[A-Z]{1,2}\d{1,4}\b": "cell range",
}
_QUESTION = re.compile(r"(what|which|who|when|where|why|how|is|are|did|does|do|any)\b", re.IGNORECASE)


class Idea(NamedTuple):
    """One thing that a request says: its term, its weight, and what other terms are worth in its place."""

    term: str
    weight: float
    related: dict[str, float]


def expand(query: str) -> list[Idea]:
    said = terms(query)
    implied = terms(" ".join([*(_ABBREVIATIONS.get(term, "") for term in said), _kinds_of_values(query)]))
    return [
        Idea(term, _VAGUE_WEIGHT if term in _terms_of(_VAGUE) else 1, _related().get(term, {}))
        for term in dict.fromkeys(said + implied)
    ]


def wants_to_read(query: str) -> bool:
    """Tell whether a request is a question, or starts with a verb like "show"."""
    return bool(_QUESTION.match(query)) or has_reading_verb(with_synonyms(terms(query)[:1]))


def with_synonyms(words: Iterable[str]) -> set[str]:
    return {each for term in words for each in (term, *_synonyms().get(term, ()))}


def has_reading_verb(words: Iterable[str]) -> bool:
    return not _terms_of(_READING_VERBS).isdisjoint(words)


def _kinds_of_values(query: str) -> str:
    return " ".join(kind for pattern, kind in _KINDS.items() if re.search(pattern, query))


@cache
def _terms_of(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def _lines(name: str) -> list[str]:
    lines = files("trunkline.providers.search").joinpath(name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


@cache
def _synonyms() -> dict[str, set[str]]:
    table = defaultdict(set)
    for group in map(terms, _lines("synonyms.txt")):
        for term in group:
            table[term].update(group)
    return dict(table)


@cache
def _related() -> dict[str, dict[str, float]]:
    table: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for line in _lines("topics.txt"):
        subject, members = map(terms, line.split(":"))
        for term in subject + members:
            table[term] = dict.fromkeys(members, _SAME_SUBJECT) | table[term]
            table[term] |= dict.fromkeys(subject, _SUBJECT)
    for term, synonyms in _synonyms().items():
        table[term] |= dict.fromkeys(synonyms, _SYNONYM)
    return dict(table)
