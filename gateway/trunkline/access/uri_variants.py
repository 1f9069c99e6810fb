"""Other ways to spell a URI, so that a rule about a resource holds however the caller writes it.

Each server parses URIs in its own way, and the gateway cannot know which. So this errs towards
calling two URIs the same: it serves only to refuse, never to allow.
"""

import re
import unicodedata
from urllib.parse import unquote

# URL parsers drop these without a word.
_IGNORED = re.compile(r"[\x00-\x1f]")
_QUERY_OR_FRAGMENT = re.compile(r"[?#]")
_PARENT = re.compile(r"(?:^|[/:=])\.\.(?:$|[/?#; ])")
_NUL = re.compile(r"\x00|%(?:25){0,2}00")
_AUTHORITY = re.compile(r"(?<=://)(?:[^/?#]*@)?([^/?#]*?)\.?(?::\d{0,5})?(?=$|[/?#])")
_FILE_HOST = re.compile(r"(?<=file://)[^/]+")
_SLASHES = re.compile(r"/(?:\.?/)*(?:\.$)?")
# A proxy, a framework and a handler may each decode once.
_DECODINGS = 3


def without_query(uri: str) -> str:
    return _QUERY_OR_FRAGMENT.split(uri, maxsplit=1)[0]


def could_name_anything(uri: str) -> bool:
    """Return whether a URI could name anything: it has a `..` segment, or a NUL to end it early."""
    return _NUL.search(uri) is not None or _PARENT.search(_decoded(uri)) is not None


def plain(uri: str) -> str:
    """Return a URI, or a glob over URIs, without what only varies its spelling."""
    return _SLASHES.sub("/", _AUTHORITY.sub(r"\1", _decoded(uri), count=1))


def readings(uri: str) -> set[str]:
    """Return every plain URI that a server might take this one for."""
    forms = {uri, without_query(uri), without_query(_decoded(uri))}
    forms |= {_FILE_HOST.sub("", _decoded(form), count=1) for form in forms}
    return {plain(form).rstrip("/") + ending for form in forms for ending in ("", "/")}


def _decoded(uri: str) -> str:
    for _ in range(_DECODINGS):
        uri = unquote(_IGNORED.sub("", uri))
    return unicodedata.normalize("NFKC", _IGNORED.sub("", uri)).casefold().replace("\\", "/").strip()
