"""`trunkline logout SERVER`"""

import argparse
import asyncio
import shutil
import sys

from trunkline.cli.login import login_of, remote_server
from trunkline.config.load import chosen_config, load_chosen
from trunkline.upstream.oauth.errors import OAuthFailure
from trunkline.upstream.oauth.login import Login


def run(args: argparse.Namespace) -> int:
    config = load_chosen(chosen_config(args.config))
    login = login_of(config, remote_server(config, args.server, "logout"))
    was_logged_in = login.stamp() is not None
    is_revoked = was_logged_in and asyncio.run(_revoke(login))
    try:
        if login.folder.path.exists():
            shutil.rmtree(login.folder.path)
    except OSError as error:
        print(f"Cannot log out of {args.server}: {error}. Delete {login.folder.path}", file=sys.stderr)
        return 1
    if not was_logged_in:
        print(f"There is no login to {args.server}.")
    elif is_revoked:
        print(f"Logged out of {args.server}, which has revoked the tokens.")
    else:
        print(f"Logged out of {args.server}. It did not revoke the tokens; remove Trunkline's access there.")
    return 0


async def _revoke(login: Login) -> bool:
    try:
        return await (await login.client()).forget()
    except OAuthFailure:
        return False
