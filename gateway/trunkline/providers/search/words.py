"""Turns text into the terms that tool search compares."""

import re
import unicodedata
from functools import lru_cache

from trunkline.catalog.server_catalog import without_accents

# Scripts written without spaces: Thai, kana, Han, and Hangul, which joins particles to its words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_RUNS = re.compile(f"([{_UNSPACED}]+)|([^\\W_{_UNSPACED}]+)")
_HUMPS = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Anything longer is an id or an encoded blob.
_LONGEST_WORD = 40

_FILLER_TEXT = """
    a an the and or but if of to in on at by for from with as into onto about than so
    i me my mine we us our you your it its he him his she her they them their this that these those there
    is are was were be been being am do does did has have had can could would should will shall may might
    please want need like just some any also s t d m ll re ve let what which how
"""
_FILLER = frozenset(_FILLER_TEXT.split())


def terms(text: str) -> list[str]:
    """Return the stems of a text's words, and characters and their pairs where words cannot be told."""
    plain = unicodedata.normalize("NFC", without_accents(text))
    found: list[str] = []
    for unspaced, word in _RUNS.findall(plain):
        if unspaced:
            found += unspaced
            found += map(str.__add__, unspaced, unspaced[1:])
        elif len(word) <= _LONGEST_WORD:
            found += _stems(word)
    return found


def spaced(name: str) -> list[str]:
    """Return the words of an identifier, as they are written."""
    return re.findall(r"[^\W_]+", _HUMPS.sub(" ", name))


@lru_cache(maxsize=20_000)
def _stems(word: str) -> tuple[str, ...]:
    # Imported here because it loads thirty languages, and most gateways never search.
    import snowballstemmer  # type: ignore[import-untyped]

    # The whole stays beside its parts, so that "github" finds "GitHub".
    forms = dict.fromkeys(form.casefold() for form in (word, *_HUMPS.split(word)))
    # A stemmer has state, and indexes are built in other threads, so none is shared.
    return tuple(
        snowballstemmer.stemmer("english").stemWords([form for form in forms if form not in _FILLER])
    )
