"""Tells which of a server's settings are credentials, to be blanked in what its callers get.

This is narrower than the rule for logs in `redaction.py`. A blanked word costs a log nothing, but corrupts
a result. So a value counts only by a name that means a credential, or by the look of a key, and never if it
is a path, an id or an address.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

from trunkline.config.launch.redaction import INNER_PAIR, KEY_LIKE

# A shorter value may be an ordinary word.
SHORTEST_CREDENTIAL = 16

_WORD = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])"
_NAMES_CREDENTIAL = (
    r"(^| )((api|access|auth|secret|private|app|license)?key|\w*(token|secret|passw(or)?d)|pass(phrase)?|pwd"
    r"|credentials?|auth(orization)?|bearer|cookie|pat)s?$|(^| )(secret|password|token|api ?key) "
)
_NAMES_OTHER = (
    r"(^| )(ids?|file|path|dir|folder|home|name|model|version|commit|sha|ref|revision|type|method|mode|limit"
    r"|url|uri|endpoint|host|scopes?|header|sock|agent|address|audience|issuer|policy|prefix)$"
    r"|^(old)?pwd$|^no |(public|partition|sort|primary) key$"
)
# These hold a word of a credential, but mostly name something. Then the value's look decides.
_NAMES_EITHER = r"(project|space|issue|cache|routing) key$|secrets? manager|(token|key) cache$"
# What a server works on. Its results quote that, and it may well look like a key.
_NAMES_PLACE = (
    r"(^| )(account|base|bucket|channel|collection|database|db|document|org(anization)?|page|project|repo"
    r"|repository|(spread)?sheet|table|team|tenant|user(name)?|workspace)s?$"
)
_FILE_NAME = r"[\w./-]+\.(json|pem|p12|key|txt|ya?ml)"


def find_credentials(
    settings: Iterable[tuple[str, str]], args: Sequence[str], variables: Mapping[str, str]
) -> dict[str, str]:
    """Return each credential with the name of its setting. `variables` maps what `${…}` gave to its name."""
    pairs = [*((name, value) for value, name in variables.items()), *settings]
    for before, arg in zip(("", *args), args, strict=False):
        assignment = re.fullmatch(r"([\w-]+)(?:=|: *(?!//))(.+)", arg, re.S)
        flag = before if before[:1] == "-" and "=" not in before and arg[:1] != "-" else ""
        pairs.append((assignment[1], assignment[2]) if assignment else (flag, arg))
    found = {each: name or "args" for name, value in pairs for each in _credentials_in(name, value.strip())}
    # A private key may be quoted line by line.
    lines = {line.strip(): name for each, name in found.items() for line in each.splitlines()}
    found |= {line: name for line, name in lines.items() if KEY_LIKE.search(line)}
    return {each: name for each, name in found.items() if each}


def _meaning(name: str) -> bool | None:
    """True for the name of a credential, False for that of something else, and None if it does not say."""
    words = " ".join(re.findall(_WORD, name)).lower()
    if re.search(_NAMES_OTHER, words):
        return False
    if re.search(_NAMES_CREDENTIAL, words) and not re.search(_NAMES_EITHER, words):
        return True
    return False if re.search(_NAMES_PLACE, words) else None


def _credentials_in(name: str, value: str) -> Iterator[str]:
    meaning = _meaning(name)
    if os.path.isabs(value) and os.path.isdir(os.path.dirname(value)) and value.count(os.sep) > 1:
        return
    for inner, text in INNER_PAIR.findall(value):
        if _meaning(inner) or (name.lower() == "cookie" and KEY_LIKE.search(text)):
            yield from (text, unquote(text))
    if "://" in value:
        for password, user in re.findall(r"://[^/@\s:]*:([^/\s]+)@|://([^/@\s:]+)@", value):
            yield from (password, unquote(password)) if password else KEY_LIKE.findall(user)
        # Some web services put the key in the path. A database's is its name.
        for scheme, path, query in re.findall(r"(\w*)://[^/?\s]*([^?\s]*)(\S*)", value):
            rest = path + query if scheme.lower().startswith(("http", "ws")) else query
            yield from KEY_LIKE.findall(re.sub(r"[?&]\w*id=[^&]*", "", rest, flags=re.I))
    elif meaning and not (value.startswith(("~/", "./", "../")) or re.fullmatch(_FILE_NAME, value)):
        # A server that rejects `Bearer abc` tends to quote only the `abc`.
        yield re.sub(r"(?i)^(bearer|basic|token|apikey|key) +", "", value)
    elif meaning is None:
        yield from (word for word in value.split() if KEY_LIKE.search(word) and not re.search("[/@#]", word))
