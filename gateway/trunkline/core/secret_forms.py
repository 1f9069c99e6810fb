"""How a secret can be written in JSON, and its anchor: a run of bytes that all of those forms have."""

import re
from functools import lru_cache

LONGEST_ANCHOR = 64
ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
# No encoder needs to escape a character of an anchor, but JSON allows it.
NEEDLESS_ESCAPE = re.compile(rb"\\u00(?:2[deDE]|3[0-9aA]|4[0-9a-fA-F]|6[1-9a-fA-F]|[57][0-9aA]|5[fF])")

_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
# An escape, a class or a character of RE2's syntax, and its repetition.
_TOKEN = re.compile(
    r"(\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\[0-7]+|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]|.)"
    r"((?:[*+?]|\{\d+(?:,\d*)?\})*)",
    re.S,
)


def anchor_of_credential(credential: str) -> bytes:
    return _longest(re.findall(r"[\w-]+", credential, re.A))


@lru_cache(maxsize=512)
def anchor_of_pattern(pattern: str) -> bytes:
    """Return a run that every match has, or nothing if none is plain to see."""
    return _longest(_required_runs(pattern, any_digit=False))


@lru_cache(maxsize=512)
def shape_of_pattern(pattern: str) -> bytes:
    """Return a run that every match has once its digits are `ZEROED`, such as `000-0000`."""
    return _longest(_required_runs(pattern, any_digit=True)).translate(ZEROED)


def _required_runs(pattern: str, *, any_digit: bool) -> list[str]:
    flags = re.match(r"(?:\(\?([a-zA-Z]+)\))?", pattern)
    assert flags is not None
    rest = pattern[flags.end() :]
    if re.search(r"\\Q|\(\?[a-zA-Z-]*\)", rest):
        return []
    literal = r"[0-9_@:-]|\\[_@:.-]" + ("" if "i" in (flags[1] or "") else "|[a-zA-Z]")
    runs, depth = [""], 0
    for token, repetition in _TOKEN.findall(rest):
        if token == "|" and not depth:
            return []
        depth += (token == "(") - (token == ")")
        token = "0" if any_digit and token in (r"\d", "[0-9]") else token
        counts = re.fullmatch(r"(?:(?:(\+)|\{([1-9]\d*)(,\d*)?\})\??)?", repetition)
        if depth or counts is None or not re.fullmatch(literal, token):
            runs.append("")
            continue
        runs[-1] += token[-1] * int(counts[2] or 1)
        if counts[1] or counts[3]:
            runs.append("")
    return runs


def _longest(runs: list[str]) -> bytes:
    return max(runs, key=len, default="")[:LONGEST_ANCHOR].encode()


def spellings(credential: str) -> str:
    """Return a pattern for a credential as it is, JSON-escaped any number of times, or URL-encoded."""
    return "".join(map(_spellings_of_character, credential))


@lru_cache(maxsize=1024)
def _spellings_of_character(character: str) -> str:
    units = character.encode("utf-16-be", errors="replace").hex(" ", 2).split()
    itself = rf"\x{{{ord(character.encode(errors='replace').decode()):x}}}"
    forms = [itself, "".join(rf"\\+u(?i:{unit})" for unit in units)]
    if not (character.isascii() and character.isalnum()):
        forms.append("".join(f"%(?:25)*(?i:{byte:02x})" for byte in character.encode(errors="replace")))
    if character in '"/\\' or character in _SHORT_ESCAPES:
        forms.append(r"\\+" + _SHORT_ESCAPES.get(character, itself))
    if character == " ":
        forms.append(r"\+")
    return f"(?:{'|'.join(forms)})"
