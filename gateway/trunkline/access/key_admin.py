"""Changes to the key file."""

import errno
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from trunkline.access.keys import ID_LENGTH, PREFIX, KeyEntry, digest, read_key_file
from trunkline.access.roles import is_user_name
from trunkline.config.errors import ConfigError
from trunkline.config.models import AuthConfig, Config
from trunkline.util.files import file_lock, write_atomically

MAX_NAME_LENGTH = 100
_LIFETIME = re.compile(r"(\d{1,9}) ?([smhdwy])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


def parse_expiry(text: str) -> datetime:
    """Return the moment that a lifetime such as `90d`, a date or a time stands for."""
    now = datetime.now(UTC)
    try:
        if found := _LIFETIME.fullmatch(text.strip().lower()):
            moment = now + timedelta(seconds=int(found[1]) * _SECONDS[found[2]])
        else:
            moment = datetime.fromisoformat(text.strip())
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{text[:80]!r} is no expiry. Write a number with s, m (minutes), h, d, w or y, as in 90d, "
            "or a date, as in 2030-12-31."
        ) from None
    if moment <= now:
        raise ConfigError(f"A key with the expiry {text!r} would never work. Choose one in the future.")
    return moment


def key_file(config: Config) -> str:
    if not isinstance(config.auth, AuthConfig) or not config.auth.keys:
        raise ConfigError(
            f"{config.path or 'The built-in config'} names no key file. "
            'Add "auth": {"keys": "keys.json"} to a config, and pass that config with --config.'
        )
    return config.auth.keys


def check_key_name(name: str) -> None:
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise ConfigError(f"A key's name has up to {MAX_NAME_LENGTH} printable characters.")


def add_key(
    config: Config, user: str, roles: list[str], name: str = "", expires: datetime | None = None
) -> str:
    """Store the hash of a new key, beside any that the user already has, and return the key."""
    path = key_file(config)
    if not is_user_name(user):
        raise ConfigError("A user's name must be 1 to 256 printable characters, with no space around them.")
    if unknown := [role for role in roles if role not in config.roles]:
        known = f"Choose from {', '.join(config.roles)}, or define" if config.roles else "Define"
        raise ConfigError(f'There is no role {unknown[0]!r}. {known} one under "roles" in {config.path}.')
    check_key_name(name)
    secret = PREFIX + secrets.token_hex(32)
    with _editing(path) as keys:
        now = datetime.now(UTC).replace(microsecond=0)
        keys.append(
            {
                "user": user,
                "roles": [*dict.fromkeys(roles)],
                "sha256": digest(secret.encode()),
                "created": now,
                **({"name": name} if name else {}),
                **({"expires": expires.replace(microsecond=0)} if expires else {}),
            }
        )
    return secret


def revoke_keys(config: Config, user: str) -> int:
    """Like `remove_keys`, but a name without a key is an error."""
    if count := remove_keys(config, user):
        return count
    raise ConfigError(f"{user!r} has no key. `trunkline key list` shows who has.")


def remove_keys(config: Config, user: str, id: str | None = None) -> int:
    """Remove all of a user's keys, or the one with this id, and return how many there were."""

    def is_meant(key: KeyEntry) -> bool:
        return key["user"] == user and id in (None, key["sha256"][:ID_LENGTH])

    # The gateway may have no right to write the file, and needs none for a user without a key.
    if not any(map(is_meant, read_key_file(key_file(config))["keys"])):
        return 0
    with _editing(key_file(config)) as keys:
        count = sum(map(is_meant, keys))
        keys[:] = [key for key in keys if not is_meant(key)]
    return count


@contextmanager
def _editing(path: str) -> Iterator[list[KeyEntry]]:
    try:
        # Without the lock, an `add` running beside a `revoke` could write the revoked key back.
        with file_lock(f"{Path(path).resolve()}.lock"):
            document = read_key_file(path)
            yield document["keys"]
            text = msgspec.json.format(msgspec.json.encode(document))
            write_atomically(Path(path), text + b"\n")
    except OSError as error:
        remedy = "Run this as the user who owns its folder"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "It is unchanged; make room"
        elif error.errno == errno.EROFS:
            remedy = "Let the gateway write to its folder (in a systemd unit, with ReadWritePaths=)"
        elif error.errno == errno.EBUSY:
            remedy = "It is unchanged; close that program"
        raise ConfigError(f"Cannot write the key file {path}: {error.strerror}. {remedy}.") from None
