"""`trunkline key`: add, list and revoke the team's API keys."""

import argparse
import math
import sys
from datetime import UTC, datetime, timedelta

from trunkline.access.key_admin import add_key, key_file, revoke_keys
from trunkline.access.keys import Key, read_keys
from trunkline.config.load import load_config


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config)
    if args.action == "add":
        print(add_key(config, args.user, args.role))
        print(f"Give this key to {args.user} now: only its hash is kept.", file=sys.stderr)
    elif args.action == "revoke":
        count = revoke_keys(config, args.user)
        print(f"Revoked {count} {'key' if count == 1 else 'keys'} of {args.user}.", file=sys.stderr)
    else:
        rows = [
            (key.user, ",".join(key.roles), f"{key.created:%Y-%m-%d %H:%M}  {_validity(key)}".rstrip())
            for key in read_keys(key_file(config))
        ]
        _print_table([("USER", "ROLES", "CREATED (UTC)"), *sorted(rows)])
    return 0


def _validity(key: Key) -> str:
    if key.problem:
        return f"not accepted: {key.problem}"
    if key.expires == math.inf:
        return ""
    end = datetime.fromtimestamp(0, UTC) + timedelta(seconds=int(key.expires))
    return f"{'expired' if end <= datetime.now(UTC) else 'expires'} {end:%Y-%m-%d %H:%M}"


def _print_table(rows: list[tuple[str, str, str]]) -> None:
    user_width, roles_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    for user, roles, created in rows:
        print(f"{user:{user_width}}  {roles:{roles_width}}  {created}")
