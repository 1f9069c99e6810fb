"""`trunkline login SERVER`"""

import argparse
import asyncio
import sys
from collections.abc import Iterator
from contextlib import suppress

from trunkline.config.errors import ConfigError
from trunkline.config.launch.prepare import caller_inputs, prepare
from trunkline.config.load import load_config
from trunkline.config.models import Config
from trunkline.config.places import installed_clients
from trunkline.config.remedies import command_line
from trunkline.upstream.oauth.client import OAuthClient, OAuthError, explain
from trunkline.upstream.oauth.login import LoginFolder, has_own_credential


def run(args: argparse.Namespace) -> int:
    url = _url_to_log_in_to(load_config(args.config), args.server)
    folder = LoginFolder(args.server, url)
    try:
        asyncio.run(OAuthClient(url, folder.path).log_in())
    except OAuthError as error:
        print(f"Cannot log in to {args.server}: {explain(error, folder.path)}.", file=sys.stderr)
        return 1
    folder.mark_of_success.touch(mode=0o600)
    print(f"Logged in to {args.server}. The login is kept in {folder.path}")
    return 0


def _remote_servers(config: Config) -> list[str]:
    return [server.name for server in config.servers.values() if server.url and not server.command]


def _clients_with(server: str) -> Iterator[str]:
    for client in installed_clients():
        with suppress(ConfigError):
            if server in _remote_servers(load_config(client)):
                yield client


def _url_to_log_in_to(config: Config, name: str) -> str:
    """Refuse before the browser opens, if the gateway would not use the token."""
    file = config.path or "The default config"
    remote = _remote_servers(config)
    if name not in remote:
        remedy = f"Choose one of: {', '.join(remote)}." if remote else "Name the right file with --config."
        if commands := [command_line("login", name, config=client) for client in _clients_with(name)]:
            remedy = f"An installed client has one: run `{'` or `'.join(commands)}`."
        raise ConfigError(f"{file} has no remote server called {name!r}. {remedy}")
    server = config.servers[name]
    if any(caller_inputs(server)) or (config.authenticates and server.scope != "shared"):
        raise ConfigError(
            f"{file}: {name} keeps its callers apart, and a login would be one account for all of them. "
            'If that is meant, give it "scope": "shared" and no ${user} or ${header:NAME}.'
        )
    try:
        launch = prepare(server)
    except ConfigError as error:
        raise ConfigError(f"{file}: {name}: {error}") from None
    assert launch.url is not None
    if has_own_credential(launch):
        raise ConfigError(
            f"{file}: {name} has its own Authorization header, or a user in its URL. "
            "Remove that to use a login."
        )
    return launch.url
