"""`trunkline login SERVER`"""

import argparse
import asyncio
import sys
from collections.abc import Iterator
from contextlib import suppress

from trunkline.config.clients.records import installed_clients
from trunkline.config.errors import ConfigError
from trunkline.config.launch.prepare import prepare
from trunkline.config.load import load_config
from trunkline.config.models import Config, ServerConfig
from trunkline.config.remedies import command_line
from trunkline.config.variables import caller_inputs
from trunkline.upstream.oauth.choice import has_own_credential
from trunkline.upstream.oauth.errors import OAuthFailure, TokenOutage
from trunkline.upstream.oauth.login import Login


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config)
    server = remote_server(config, args.server, "login")
    _refuse_if_unused(config, server)
    login = login_of(config, server)
    if has_own_credential(prepare(server)):
        raise ConfigError(
            f"{_file(config)}: {server.name} has its own Authorization header, or a user in its URL. "
            "Remove that to use a login."
        )
    try:
        asyncio.run(_log_in(login))
    except (OAuthFailure, OSError) as error:
        remedy = (
            f". Repair or delete {login.folder.path}"
            if isinstance(error, TokenOutage) and error.in_store
            else ""
        )
        print(f"Cannot log in to {args.server}: {error}{remedy}.", file=sys.stderr)
        return 1
    print(f"Logged in to {args.server}. The login is kept in {login.folder.path}")
    return 0


async def _log_in(login: Login) -> None:
    from trunkline.upstream.oauth.sdk.browser import log_in

    await log_in(await login.client())
    login.folder.mark_of_success.touch(mode=0o600)
    # This leaves the copy of the token that spares gateways the SDK.
    with suppress(OAuthFailure):
        await login.authorization()


def _remote_servers(config: Config) -> list[str]:
    return [server.name for server in config.servers.values() if server.url and not server.command]


def _clients_with(server: str) -> Iterator[str]:
    for client in installed_clients():
        with suppress(ConfigError):
            if server in _remote_servers(load_config(client)):
                yield client


def _file(config: Config) -> str:
    return config.path or "The default config"


def remote_server(config: Config, name: str, command: str) -> ServerConfig:
    remote = _remote_servers(config)
    if name not in remote:
        remedy = f"Choose one of: {', '.join(remote)}." if remote else "Name the right file with --config."
        if commands := [command_line(command, name, config=client) for client in _clients_with(name)]:
            remedy = f"An installed client has one: run `{'` or `'.join(commands)}`."
        raise ConfigError(f"{_file(config)} has no remote server called {name!r}. {remedy}")
    return config.servers[name]


def login_of(config: Config, server: ServerConfig) -> Login:
    try:
        launch = prepare(server)
    except ConfigError as error:
        raise ConfigError(f"{_file(config)}: {server.name}: {error}") from None
    return Login(server.name, launch.url or "", config.path, launch.oauth)


def _refuse_if_unused(config: Config, server: ServerConfig) -> None:
    """Refuse before the browser opens, if the gateway would not use the token."""
    subject = f"{_file(config)}: {server.name}"
    if server.oauth and server.oauth.grant != "code":
        raise ConfigError(f'{subject} needs no login, since it gets its tokens by "{server.oauth.grant}".')
    if any(caller_inputs(server)) or (config.authenticates and server.scope != "shared"):
        own = "Each user connects their own account" + ("" if server.oauth else ' once it has "oauth": {}')
        raise ConfigError(
            f"{subject} keeps its callers apart, and a login would be one account for all of them. "
            'If that is meant, give it "scope": "shared" and no ${user} or ${header:NAME}.'
            + f" {own}."
            * config.authenticates
        )
