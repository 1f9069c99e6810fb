"""`trunkline key`: add, list and revoke the team's API keys."""

import argparse
import asyncio
import math
import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from trunkline.access.key_admin import add_key, key_file, parse_expiry, remove_keys, revoke_keys
from trunkline.access.keys import Key, id_of, read_keys
from trunkline.access.revocation import not_revoked_at, revoke_credential, revoke_user
from trunkline.cli.audit_lines import record_action
from trunkline.config.errors import ConfigError
from trunkline.config.load import load_config
from trunkline.config.models import AuthConfig, Config
from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import open_store, user_key
from trunkline.observe.log import printable


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config)
    if args.action == "add":
        expires = None if args.expires is None else parse_expiry(args.expires)
        print(secret := add_key(config, args.user, args.role, args.name, expires))
        id = id_of(secret.encode())
        print(f"Give this key to {args.user} now: only its hash is kept. Its id is {id}.", file=sys.stderr)
        record_action(config, "key/add", f"{args.user}/{id}")
    elif args.action == "revoke" and args.id is not None:
        if not asyncio.run(_revoke_one(config, args.user, args.id)):
            raise ConfigError(f"{args.user!r} has no key {args.id!r}. `trunkline key list` shows the ids.")
        print(f"Revoked the key {args.id} of {args.user}.", file=sys.stderr)
        record_action(config, "key/revoke", f"{args.user}/{args.id}")
    elif args.action == "revoke":
        if config.stores_users:
            print(asyncio.run(_revoke_everywhere(config, args.user)), file=sys.stderr)
        else:
            print(f"Revoked {_keys(revoke_keys(config, args.user))} of {args.user}.", file=sys.stderr)
        record_action(config, "user/revoke", args.user)
    else:
        rows = [
            (key.user, ",".join(key.roles), f"{key.created:%Y-%m-%d %H:%M}", key.id, key.name, _validity(key))
            for key in read_keys(key_file(config))
        ]
        _print_table([("USER", "ROLES", "CREATED (UTC)", "ID", "NAME", ""), *sorted(rows)])
    return 0


async def _revoke_one(config: Config, user: str, id: str) -> bool:
    """With `signIn`, the id may also be that of a person's own key, or of one client's grant."""
    if not isinstance(config.auth, AuthConfig) or config.auth.sign_in is None:
        return bool(remove_keys(config, user, id))
    if config.auth.keys and remove_keys(config, user, id):
        return True
    try:
        async with open_store(config) as store:
            return await revoke_credential(store, config, user, id)
    except StoreUnavailable as error:
        raise ConfigError(f"Nothing was revoked. {error}") from None


async def _revoke_everywhere(config: Config, user: str) -> str:
    assert isinstance(config.auth, AuthConfig)
    count = remove_keys(config, user) if config.auth.keys else 0
    try:
        async with open_store(config) as store:
            # A slip in the name, or another account's state folder, must not look like success.
            if not (count or config.auth.jwt or await store.keys(user_key(config, user))):
                raise ConfigError(
                    f"{user!r} has no key, and no sign-in in {store.place}. Check the name in the audit "
                    "trail, and run this with the gateway's TRUNKLINE_HOME and TRUNKLINE_SECRET."
                )
            done = f"Revoked {_keys(count)} of {user}, and their tokens and sign-ins in {store.place}."
            servers = await revoke_user(store, config, user)
            return f"{done}\n{not_revoked_at(servers, user)}" if servers else done
    except StoreUnavailable as error:
        raise ConfigError(f"Revoked {_keys(count)} of {user}, but no token or sign-in. {error}") from None


def _keys(count: int) -> str:
    return f"{count} {'key' if count == 1 else 'keys'}"


def _validity(key: Key) -> str:
    if key.problem:
        return f"not accepted: {key.problem}"
    if key.expires == math.inf:
        return ""
    end = datetime.fromtimestamp(0, UTC) + timedelta(seconds=int(key.expires))
    return f"{'expired' if end <= datetime.now(UTC) else 'expires'} {end:%Y-%m-%d %H:%M}"


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))
