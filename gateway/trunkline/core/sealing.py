"""Seals what a client is handed and must bring back, so that only the same user can, and unchanged."""

import base64
import hashlib
import logging
import os
import secrets
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from trunkline.config.places import state_dir
from trunkline.protocol.wire import decode, encode
from trunkline.util.files import file_lock, write_atomically

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

logger = logging.getLogger("trunkline")

_FORMAT = "t1."
_LOCK_SECONDS = 2
_parts = msgspec.json.Decoder(list[Any])


class Sealer:
    """Seals values as tokens, and opens them.

    AES-SIV gives equal tokens for equal contents, which an id needs.
    """

    def __init__(self) -> None:
        self._lasting: AESSIV | None = None
        # Stands in while the stored secret cannot be had. It is stored itself if there turns out to be none.
        self._own_secret = secrets.token_hex(32).encode()
        self._stand_in: AESSIV | None = None

    def lasting_cipher(self) -> "AESSIV":
        """Return the cipher of the secret that outlasts this process. Raises `OSError`."""
        if self._lasting is None:
            secret = os.environ.get("TRUNKLINE_SECRET", "").encode() or _stored_secret(self._own_secret)
            self._lasting = _cipher_of(secret)
        return self._lasting

    def _cipher(self) -> "AESSIV":
        try:
            return self.lasting_cipher()
        except OSError as error:
            if self._stand_in is None:
                logger.warning(
                    "Task ids may not outlive this process: %s. Set TRUNKLINE_SECRET or TRUNKLINE_HOME.",
                    error,
                )
                self._stand_in = _cipher_of(self._own_secret)
            return self._stand_in

    def seal(self, contents: list[Any], *bound_to: Any) -> str:
        return _token(self._cipher().encrypt(encode(contents), [encode(bound_to)]))

    def unseal(self, token: str | None, *bound_to: Any) -> list[Any] | None:
        """Return the contents, or None for a token that was altered or is bound to something else."""
        from cryptography.exceptions import InvalidTag

        for cipher in (self._cipher(), self._stand_in):
            with suppress(InvalidTag, ValueError):
                sealed = base64.urlsafe_b64decode((token or "").removeprefix(_FORMAT) + "==")
                # Base64 has several spellings for the same bytes.
                if cipher and _token(sealed) == token:
                    return decode(_parts, cipher.decrypt(sealed, [encode(bound_to)]))
        return None


def base64url(data: bytes) -> str:
    """Encode without padding, as tokens and PKCE have it."""
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _token(sealed: bytes) -> str:
    return _FORMAT + base64url(sealed)


def _cipher_of(secret: bytes) -> "AESSIV":
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    return AESSIV(hashlib.sha512(secret).digest())


def _stored_secret(fresh: bytes) -> bytes:
    """Return the state folder's secret, storing `fresh` if it has none. Raises `OSError`."""
    path = state_dir() / "secret"

    def read() -> bytes:
        return path.read_bytes().strip() if path.exists() else b""

    if secret := read():
        return secret
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Two gateways that start together must end up with the same one.
    with file_lock(f"{path}.lock", timeout=_LOCK_SECONDS):
        if secret := read():
            return secret
        write_atomically(path, fresh)
    return fresh
