"""How a secret can be written in JSON, and its anchor: a run of bytes that all of those forms have."""

import re
from functools import lru_cache

_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}


def anchor_of_credential(credential: str) -> bytes:
    return max(re.findall(r"[\w-]+", credential, re.A), key=len, default="").encode()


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
