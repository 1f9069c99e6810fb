"""Seals what a client is handed and must bring back, so that only the same user can, and unchanged."""

import base64
import hashlib
import logging
import os
import secrets
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from trunkline.config.places import state_dir
from trunkline.protocol.wire import decode, encode
from trunkline.util.files import write_atomically

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

logger = logging.getLogger("trunkline")

_FORMAT = "t1."
_parts = msgspec.json.Decoder(list[Any])


class Sealer:
    """AES-SIV gives equal tokens for equal contents, which an id needs."""

    @cached_property
    def _cipher(self) -> "AESSIV":
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        return AESSIV(
            hashlib.sha512(os.environ.get("TRUNKLINE_SECRET", "").encode() or _stored_secret()).digest()
        )

    def seal(self, contents: list[Any], *bound_to: Any) -> str:
        sealed = self._cipher.encrypt(encode(contents), [encode(bound_to)])
        return _FORMAT + base64.urlsafe_b64encode(sealed).decode().rstrip("=")

    def unseal(self, token: str | None, *bound_to: Any) -> list[Any] | None:
        """Return the contents, or None for a token that was altered or is bound to something else."""
        from cryptography.exceptions import InvalidTag

        with suppress(InvalidTag, ValueError):
            sealed = base64.urlsafe_b64decode((token or "").removeprefix(_FORMAT) + "==")
            contents = decode(_parts, self._cipher.decrypt(sealed, [encode(bound_to)]))
            # Base64 has several spellings for the same bytes.
            if self.seal(contents, *bound_to) == token:
                return contents
        return None


def _stored_secret() -> bytes:
    path = state_dir() / "secret"
    fresh = secrets.token_hex(32).encode()
    try:
        if not path.exists():
            write_atomically(path, fresh)
        return path.read_bytes().strip() or fresh
    except OSError as error:
        logger.warning(
            "Task ids will not outlive this process: %s. Set TRUNKLINE_SECRET or TRUNKLINE_HOME.", error
        )
        return fresh
