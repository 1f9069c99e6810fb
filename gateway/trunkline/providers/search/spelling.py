"""Finds the terms of an index that an unknown term was probably meant to be."""

from collections import defaultdict
from difflib import get_close_matches

# One slip in a shorter term too often gives another word.
_SHORTEST_SLIPPED = 7
# A slip leaves this many letters as they are, at one end at least.
_INTACT = 3
# The terms that one look-up compares, so that no catalog can raise its work.
_COMPARED = 200


class Spellings:
    """An index's terms, by how they begin and end."""

    def __init__(self) -> None:
        self._by_start: defaultdict[str, list[str]] = defaultdict(list)
        self._by_ends: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, term: str) -> None:
        self._by_start[term[:2]].append(term)
        for end in _ends_of(term):
            self._by_ends[end].append(term)

    def one_slip_from(self, term: str) -> list[str]:
        """Return the long terms that differ by a letter, or by the order of two."""
        others = (other for end in _ends_of(term) for other in self._by_ends.get(end, [])[:_COMPARED])
        return [other for other in others if _is_one_slip(term, other)]

    def loosely_like(self, term: str) -> list[str]:
        """Return the terms that are close to this one, or that begin with it."""
        known = self._by_start.get(term[:2], [])[:_COMPARED]
        longer = [other for other in known if other.startswith(term)]
        return get_close_matches(term, known, cutoff=0.75) + longer


def _ends_of(term: str) -> tuple[str, ...]:
    is_long_word = len(term) >= _SHORTEST_SLIPPED and term.isalpha()
    return (f"{term[:_INTACT]}-", f"-{term[-_INTACT:]}") if is_long_word else ()


def _is_one_slip(one: str, other: str) -> bool:
    if abs(len(one) - len(other)) > 1:
        return False
    while one and one[:1] == other[:1]:
        one, other = one[1:], other[1:]
    return other in (one[1:], other[:1] + one, other[:1] + one[1:], one[1::-1] + one[2:])
