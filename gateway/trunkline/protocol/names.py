"""The names and URIs under which a server's things are shown. Each depends on its inputs alone."""

import hashlib
import re
from functools import lru_cache

from trunkline.protocol.wire import encode, readable

_FOREIGN = re.compile(r"[^A-Za-z0-9_-]+")
_TAG = re.compile(r"[a-z][a-z0-9-]*")
_EXPRESSION = re.compile(r"\{[^{}]*\}")
_APP = "ui://"
_HASH_LENGTH = 8
# A shortened name keeps this much of its prefix. The rest of the room goes to the tool's own name,
# which tells a model more.
_PREFIX_KEPT = 12


def _hash(*parts: str) -> str:
    return hashlib.sha256(encode(parts)).hexdigest()[:_HASH_LENGTH]


def expose_name(prefix: str, name: str, limit: int) -> str:
    if not prefix:
        return name
    whole = f"{prefix}__{name}"
    if len(whole) <= limit and not _FOREIGN.search(whole):
        return whole
    room = limit - _HASH_LENGTH - 1
    head, tail = mend_name(prefix), mend_name(name)
    head = head[: max(_PREFIX_KEPT, room - len(tail) - 2)]
    return f"{f'{head}__{tail}'[:room]}_{_hash(prefix, name)}"


def without_hash(name: str) -> str:
    """Take off the ending that `expose_name` gives a name which it has had to mend or shorten."""
    return re.sub(rf"_[0-9a-f]{{{_HASH_LENGTH}}}$", "", name)


@lru_cache(maxsize=4096)
def name_start(prefix: str, limit: int) -> str:
    """Return what every name under `prefix` starts with, the shortened ones too."""
    head = mend_name(prefix)
    start = f"{head}__" if len(head) <= _PREFIX_KEPT else head[:_PREFIX_KEPT]
    return start[: limit - _HASH_LENGTH - 1] if prefix else ""


def may_expose(prefix: str, exposed: str, limit: int) -> bool:
    """Tell whether some name under `prefix` could come out as `exposed`."""
    return exposed.startswith(name_start(prefix, limit))


def mend_name(name: str) -> str:
    return _FOREIGN.sub("_", readable(name))


def tag_of(prefix: str) -> str:
    """Return the prefix in a form that can begin a URI's scheme."""
    if not prefix or _TAG.fullmatch(prefix):
        return prefix
    slug = re.sub(r"[^a-z0-9]+", "-", prefix.lower()).lstrip("-0123456789")[:24].rstrip("-")
    return f"{slug or 'server'}-{_hash(prefix)}"


def expose_uri(tag: str, uri: str) -> str:
    if not tag:
        return uri
    # Hosts know an app by its scheme.
    if uri.startswith(_APP):
        return f"{_APP}{tag}+{uri.removeprefix(_APP)}"
    return f"{tag}+{uri}"


def split_uri(exposed: str) -> tuple[str, str]:
    """Undo `expose_uri`: return the tag and the original. The tag is empty if there is none."""
    scheme = _APP if exposed.startswith(_APP) else ""
    tag, plus, rest = exposed.removeprefix(scheme).partition("+")
    return (tag, scheme + rest) if plus and _TAG.fullmatch(tag) else ("", exposed)


def is_web_link(uri: str) -> bool:
    return uri[:8].lower().startswith(("http://", "https://"))


def fits_template(template: str, uri: str) -> bool:
    """Tell whether `uri` has the template's literal parts, in order."""
    first, *others = _EXPRESSION.split(template)
    if not others:
        return uri == first
    if not uri.startswith(first):
        return False
    position = len(first)
    for literal in others[:-1]:
        position = uri.find(literal, position)
        if position < 0:
            return False
        position += len(literal)
    return uri.endswith(others[-1], position)
