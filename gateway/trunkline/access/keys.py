"""API keys and the file that holds their hashes."""

import hashlib
import logging
from datetime import datetime
from pathlib import Path

import msgspec

from trunkline.access.roles import is_user_name
from trunkline.config.errors import ConfigError
from trunkline.util.files import stamp_of

log = logging.getLogger("trunkline")

FORMAT_VERSION = 1
# Tells a key from a JWT, and lets secret scanners find one that leaked.
PREFIX = "tlk_"


class Key(msgspec.Struct, frozen=True):
    user: str
    roles: tuple[str, ...]
    sha256: str
    created: datetime

    def __post_init__(self) -> None:
        if not is_user_name(self.user):
            raise ValueError("a user's name must be 1 to 256 printable characters, with no space around them")


class _Version(msgspec.Struct):
    version: int


class KeyFile(_Version):
    keys: list[Key]


def digest(secret: bytes) -> str:
    # A key is 256 random bits, so a slow hash or a salt would add nothing.
    return hashlib.sha256(secret).hexdigest()


def read_keys(path: str) -> list[Key]:
    """Return the keys in a file, which holds none until it exists."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=_Version).version
        if version != FORMAT_VERSION:
            raise ConfigError(
                f"The key file {path} has format version {version}, and this Trunkline reads "
                f"version {FORMAT_VERSION}. Upgrade Trunkline."
            )
        return msgspec.json.decode(text, type=KeyFile).keys
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ConfigError(
            f"Cannot read the key file {path}: {error.strerror}. Check its owner and permissions."
        ) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ConfigError(
            f"The key file {path} is damaged: {error}. Restore it, or delete it and add the keys again."
        ) from None


class KeyRing:
    """The keys that a running gateway accepts: those in the file as it is now, or none."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._keys: dict[str, Key] = {}
        self._stamp: object = object()
        self.refresh()

    def find(self, secret: bytes) -> Key | None:
        return self._keys.get(digest(secret))

    def refresh(self) -> bool:
        """Read the file again if it has changed, and return whether it had."""
        if (stamp := stamp_of(self._path)) == self._stamp:
            return False
        self._stamp, self._keys = stamp, {}
        try:
            self._keys = {key.sha256: key for key in read_keys(self._path)}
        except ConfigError as error:
            log.error("%s Until then no key is accepted.", error)
        else:
            if not self._keys:
                log.warning("There are no keys in %s. Make one with `trunkline key add`.", self._path)
        return True
