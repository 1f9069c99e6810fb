"""Records that are handed out and come back, which no one else can read, change or reuse for another end."""

import hashlib
from typing import ClassVar, TypeVar

import msgspec

from trunkline.core.sealing import Sealer, base64url


class Sealed(msgspec.Struct, frozen=True, array_like=True):
    """The base of such records. New fields go last and have defaults, so that older records still open."""

    # Starts the text, which tells the kinds apart and lets secret scanners find one that leaked.
    prefix: ClassVar[str]


R = TypeVar("R", bound=Sealed)


class Seals:
    """Seals records for one `realm`, so that another gateway with the same secret does not take them."""

    def __init__(self, sealer: Sealer, realm: str) -> None:
        self._sealer = sealer
        self._realm = realm

    def seal(self, record: Sealed, *bound_to: str) -> str:
        contents = list(msgspec.to_builtins(record))
        return record.prefix + self._sealer.seal(contents, self._realm, record.prefix, *bound_to)

    def open(self, kind: type[R], text: str | None, *bound_to: str) -> R | None:
        if not text or not text.startswith(kind.prefix):
            return None
        contents = self._sealer.unseal(text.removeprefix(kind.prefix), self._realm, kind.prefix, *bound_to)
        return None if contents is None else msgspec.convert(contents, kind)


def s256(text: str) -> str:
    """Return the digest that PKCE uses."""
    return base64url(hashlib.sha256(text.encode(errors="backslashreplace")).digest())
