"""Tells which of a server's settings must never be shown."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from urllib.parse import unquote

# Blanking a shorter value would garble ordinary text and hide nothing worth having.
_SHORTEST = 6
_SECRET_NAME = re.compile(
    r"key|token|secret|passw|pass\b|_pwd|credential|auth(?!or\b|_sock)|cookie|dsn|[_-]pat\b", re.I
)
# A long run of letters and digits together is how keys look, and words and paths do not.
KEY_LIKE = re.compile(r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z0-9]{16})[\w-]{20,}")
_URL_PARTS = re.compile(r"://[^/@\s:]*:([^/\s]+)@|://([^/@\s:]+)@|[?&][^=&\s]+=([^&#\s]+)")
_ASSIGNMENT = re.compile(r"([\w-]+)\s*[=:]\s*(.+)")
# A name and its value inside a longer text: a shell's command line, a connection string, JSON.
INNER_PAIR = re.compile(
    r"""(?=(?<![\w-])([\w-]+["']?\s*[=:]|-[\w-]+\s)\s*["']?(?:(?:bearer|basic|token) +)?([^\s"';,&]+))""",
    re.I,
)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def find_secrets(
    known: Iterable[str],
    args: Sequence[str],
    env: Mapping[str, str],
    url: str | None,
    headers: Mapping[str, str],
) -> tuple[str, ...]:
    """Return the values to blank, longest first so that none leaves a piece of another behind."""
    found = {*known, *headers.values(), *(value for name, value in env.items() if is_secret_name(name))}
    found.update(
        value
        for flag, value in pairwise(args)
        if flag[:1] == "-" and is_secret_name(flag) and "=" not in flag
    )
    for arg in args:
        if (assignment := _ASSIGNMENT.match(arg)) and is_secret_name(assignment[1]):
            found.add(assignment[2])
    for text in (*args, *env.values(), url or ""):
        found.update(_parts(text))
    # Output is logged line by line, and a private key has many.
    found.update(line.strip() for value in list(found) for line in value.splitlines())
    # A server that rejects `Bearer abc` tends to quote only the `abc`.
    found.update(
        value.split()[1] for value in list(found) if re.fullmatch(r"(?i)(bearer|basic|token) +\S+", value)
    )
    return tuple(sorted((value for value in found if len(value) >= _SHORTEST), key=lambda v: (-len(v), v)))


def _parts(text: str) -> Iterator[str]:
    yield from KEY_LIKE.findall(text)
    yield from (value for name, value in INNER_PAIR.findall(text) if is_secret_name(name))
    if "://" in text:
        for found in _URL_PARTS.finditer(text):
            part = found[1] or found[2] or found[3]
            yield from (part, unquote(part))
