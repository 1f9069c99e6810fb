"""Changes to the key file."""

import errno
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from filelock import FileLock

from trunkline.access.keys import PREFIX, KeyEntry, digest, read_key_file
from trunkline.access.roles import is_user_name
from trunkline.config.errors import ConfigError
from trunkline.config.models import AuthConfig, Config
from trunkline.util.files import write_atomically


def key_file(config: Config) -> str:
    if not isinstance(config.auth, AuthConfig) or not config.auth.keys:
        raise ConfigError(
            f"{config.path or 'The built-in config'} names no key file. "
            'Add "auth": {"keys": "keys.json"} to a config, and pass that config with --config.'
        )
    return config.auth.keys


def add_key(config: Config, user: str, roles: list[str]) -> str:
    """Store the hash of a new key, beside any that the user already has, and return the key."""
    path = key_file(config)
    if not is_user_name(user):
        raise ConfigError("A user's name must be 1 to 256 printable characters, with no space around them.")
    if unknown := [role for role in roles if role not in config.roles]:
        known = f"Choose from {', '.join(config.roles)}, or define" if config.roles else "Define"
        raise ConfigError(f'There is no role {unknown[0]!r}. {known} one under "roles" in {config.path}.')
    secret = PREFIX + secrets.token_hex(32)
    with _editing(path) as keys:
        now = datetime.now(UTC).replace(microsecond=0)
        keys.append(
            {
                "user": user,
                "roles": [*dict.fromkeys(roles)],
                "sha256": digest(secret.encode()),
                "created": now,
            }
        )
    return secret


def revoke_keys(config: Config, user: str) -> int:
    """Like `remove_keys`, but a name without a key is an error."""
    if count := remove_keys(config, user):
        return count
    raise ConfigError(f"{user!r} has no key. `trunkline key list` shows who has.")


def remove_keys(config: Config, user: str) -> int:
    """Remove all of a user's keys, and return how many there were."""
    # The gateway may have no right to write the file, and needs none for a user without a key.
    if not any(key["user"] == user for key in read_key_file(key_file(config))["keys"]):
        return 0
    with _editing(key_file(config)) as keys:
        count = [key["user"] for key in keys].count(user)
        keys[:] = [key for key in keys if key["user"] != user]
    return count


@contextmanager
def _editing(path: str) -> Iterator[list[KeyEntry]]:
    try:
        # Without the lock, an `add` running beside a `revoke` could write the revoked key back.
        with FileLock(f"{Path(path).resolve()}.lock"):
            document = read_key_file(path)
            yield document["keys"]
            text = msgspec.json.format(msgspec.json.encode(document))
            write_atomically(Path(path), text + b"\n")
    except OSError as error:
        remedy = "Run this as the user who owns its folder"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "It is unchanged; make room"
        elif error.errno == errno.EBUSY:
            remedy = "It is unchanged; close that program"
        raise ConfigError(f"Cannot write the key file {path}: {error.strerror}. {remedy}.") from None
