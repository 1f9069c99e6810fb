"""API keys and the file that holds their hashes."""

import hashlib
import json
import logging
import math
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from trunkline.access.roles import is_user_name
from trunkline.config.errors import ConfigError
from trunkline.config.typos import is_remark
from trunkline.util.descriptors import SpareDescriptor, shortage
from trunkline.util.files import stamp_of

log = logging.getLogger("trunkline")

FORMAT_VERSION = 1
# Tells a key from a JWT, and lets secret scanners find one that leaked.
PREFIX = "tlk_"
# An id is the beginning of the hash, so every key has one, whatever wrote its entry.
ID_LENGTH = 12

# A key's entry as it is written. The commands write it back whole, with whatever a person has added.
KeyEntry = dict[str, Any]


class Key(msgspec.Struct, frozen=True):
    """One entry of the key file, as far as it is understood."""

    user: str
    roles: tuple[str, ...]
    sha256: str
    created: datetime
    # In seconds since the epoch.
    expires: float = math.inf
    # Why the key is not accepted, if its entry may restrict it in a way that cannot be honoured.
    problem: str | None = None
    name: str = ""

    @property
    def id(self) -> str:
        return self.sha256[:ID_LENGTH]


class _RequiredFields(msgspec.Struct):
    """What every entry must have."""

    user: str
    roles: tuple[str, ...]
    sha256: str
    created: datetime

    def __post_init__(self) -> None:
        if not is_user_name(self.user):
            raise ValueError("a user's name must be 1 to 256 printable characters, with no space around them")


class _Version(msgspec.Struct):
    """The part of the file that every version shares."""

    version: int


class _KeyFile(_Version):
    """Version 1 of the file."""

    keys: list[_RequiredFields]


class UnreadableKeyFile(ConfigError):
    """The key file could not be read, which says nothing about what it holds."""


def digest(secret: bytes) -> str:
    # A key is 256 random bits, so a slow hash or a salt would add nothing.
    return hashlib.sha256(secret).hexdigest()


def id_of(secret: bytes) -> str:
    return digest(secret)[:ID_LENGTH]


def read_key_file(path: str) -> dict[str, Any]:
    """Return the file's checked contents. It holds no keys until it exists."""
    try:
        document: dict[str, Any] = json.loads(Path(path).read_bytes())
        version = msgspec.convert(document, _Version).version
        if version != FORMAT_VERSION:
            raise ConfigError(
                f"The key file {path} has format version {version}, and this Trunkline reads "
                f"version {FORMAT_VERSION}. Upgrade Trunkline."
            )
        msgspec.convert(document, _KeyFile)
    except FileNotFoundError:
        return {"version": FORMAT_VERSION, "keys": []}
    except OSError as error:
        cause = shortage(error) or f"{error.strerror}. Check its owner and permissions"
        raise UnreadableKeyFile(f"Cannot read the key file {path}: {cause}.") from None
    except (msgspec.ValidationError, ValueError) as error:
        raise ConfigError(
            f"The key file {path} is damaged: {error}. Correct it there, or restore it."
        ) from None
    if unknown := _not_understood(document, _KeyFile.__struct_fields__):
        raise ConfigError(
            f'The key file {path} has "{unknown}", which Trunkline does not know and which may be meant '
            "to restrict its keys. Remove it."
        )
    return document


def read_keys(path: str) -> list[Key]:
    return [_key(entry) for entry in read_key_file(path)["keys"]]


def _not_understood(written: dict[str, Any], known: tuple[str, ...]) -> str | None:
    return next((name for name in written if name not in known and not is_remark(name)), None)


def _key(entry: KeyEntry) -> Key:
    fields = msgspec.convert(entry, _RequiredFields)
    expires, problem = math.inf, None
    if unknown := _not_understood(entry, (*_RequiredFields.__struct_fields__, "expires")):
        problem = f'"{unknown}" is unknown, and may be meant to restrict it. Remove that, or write "expires"'
    elif entry.get("expires") is not None:
        try:
            moment = datetime.fromisoformat(entry["expires"])
            expires = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
        except (TypeError, ValueError, OverflowError):
            problem = '"expires" is not a time. Write it as in "2030-12-31T18:00:00Z"'
    name = str(entry.get("name") or "")
    return Key(fields.user, fields.roles, fields.sha256, fields.created, expires, problem, name)


class KeyRing:
    """The keys that a running gateway accepts: those in the file as it is now, or none."""

    def __init__(self, path: str, spare: SpareDescriptor) -> None:
        self._path = path
        self._spare = spare
        self._keys: dict[str, Key] = {}
        self._stamp: object = object()
        # Outlasts a file that is damaged or half written for a moment.
        self._roles: dict[str, tuple[str, ...]] = {}
        # Those whose roles the latest reading changed.
        self.users_with_new_roles: set[str] = set()
        # Those who had a key at the last good reading, and those whom the latest has left without one.
        self._users: set[str] = set()
        self.revoked_users: set[str] = set()
        # While this holds, every `refresh` tries the file again.
        self.unreadable = False
        self.refresh()

    def find(self, secret: bytes) -> Key | None:
        return self._keys.get(digest(secret))

    def refresh(self) -> bool:
        """Read the file again if it has changed, and return whether the keys may have."""
        stamp, was_unreadable = stamp_of(self._path), self.unreadable
        if stamp == self._stamp and not was_unreadable:
            return False
        self._stamp, self._keys, self.unreadable = stamp, {}, False
        self.users_with_new_roles, self.revoked_users = set(), set()
        try:
            with self._spare.released():
                keys = read_keys(self._path)
        except ConfigError as error:
            self.unreadable = isinstance(error, UnreadableKeyFile)
            if self.unreadable and was_unreadable:
                return False
            log.error("%s Until then no key is accepted.", error)
            return True
        for key in keys:
            if key.problem:
                log.error("A key of %s in %s is not accepted: %s.", key.user, self._path, key.problem)
        self._keys = {key.sha256: key for key in keys if not key.problem}
        self.users_with_new_roles = {
            key.user for key in keys if self._roles.get(key.sha256, key.roles) != key.roles
        }
        self._roles = {key.sha256: key.roles for key in keys}
        # A file that is missing may be in the middle of being saved.
        if stamp is not None:
            users = {key.user for key in keys if key.expires > time.time()}
            self._users, self.revoked_users = users, self._users - users
        if not keys:
            log.warning("There are no keys in %s. Make one with `trunkline key add`.", self._path)
        return True
