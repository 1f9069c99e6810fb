"""What it takes to start or reach one instance of a server."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Protocol
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from trunkline.config.errors import ConfigError
from trunkline.config.launch.commands import WINDOWS, resolve
from trunkline.config.launch.credentials import SHORTEST_CREDENTIAL, find_credentials
from trunkline.config.launch.environment import basics, inherited
from trunkline.config.launch.expansion import Expansion
from trunkline.config.launch.redaction import find_secrets, is_secret_name
from trunkline.config.models import OAuthConfig, ServerConfig
from trunkline.config.variables import caller_inputs, names_caller, oauth_templates, written_host
from trunkline.protocol.headers import HEADER_NAME
from trunkline.util.files import stamp_of

# Of a whole inherited environment, these choose an account or a place. Most others change with every login.
_CHOOSES = re.compile(
    r"(^|_)(PROFILE|ACCOUNT|PROJECT|TENANT|REGION|CONTEXT|URL|URI|ENDPOINT)(_ID)?$|HOST$|CONFIG$|^PG"
)


class Sandbox(Protocol):
    """Confines the process of one launch."""

    def prepared(self) -> AbstractContextManager[Callable[[], None]]:
        """Give what the child calls before it runs its program. Blocks, and raises `ConfigError`."""

    def explain(self, output: bytes) -> str | None:
        """Return a hint if the process's output reads as though the sandbox had stopped it."""


class Launch(Struct, frozen=True, kw_only=True):
    """One instance's command or URL, with every variable filled in."""

    command: str | None
    args: tuple[str, ...]
    # The child's whole environment.
    env: dict[str, str]
    cwd: str | None
    url: str | None
    # The URL or the absolute path of a REST service's description.
    openapi: str | None = None
    headers: dict[str, str]
    # To be blanked from logs and errors, longest first.
    secrets: tuple[str, ...]
    sandbox: Sandbox | None = None
    # The operator's credentials among them, which callers must not get either.
    credentials: tuple[str, ...] = ()
    oauth: OAuthConfig | None = None

    def __repr__(self) -> str:
        return f"Launch(command={self.command!r}, …)"


def prepare(
    server: ServerConfig, user: str | None = None, headers: Mapping[str, str] = {}, port: int | None = None
) -> Launch:
    """Return a server's settings as they are for this caller, whose header names are in lower case."""
    return _launch(server, _expand(server, user, headers, port))


def fingerprint(
    server: ServerConfig, user: str | None = None, headers: Mapping[str, str] = {}, *, ambient: bool = True
) -> str:
    """Return a hash of the settings that decide which server, account and data are reached.

    Without `ambient` it leaves out what depends on who started the gateway: the working directory and the
    inherited variables. That is enough to recognise a list of tools, and not enough to share results.
    """
    expanded = _expand(server, user, headers, None)
    env, cwd = expanded.env, expanded.cwd
    if ambient and server.command:
        everything = server.inherit_env is True
        passed = inherited(server.inherit_env).items()
        env = {n: v for n, v in passed if not everything or is_secret_name(n) or _CHOOSES.search(n)} | env
        # The workspace server is the one bundled server that looks at its directory.
        if server.bundled in (None, "workspace"):
            cwd = cwd or os.getcwd()
    program = server.bundled or expanded.command
    settings: list[object] = [program, expanded.args, env, cwd, expanded.url, expanded.headers]
    if server.sandbox:
        # It has another home, and other files.
        settings.append(["sandbox", expanded.sandbox_paths])
    if expanded.oauth:
        settings.append(oauth_templates(expanded.oauth))
    if expanded.openapi:
        # A list belongs to one state of the file. Results are shared with replicas that have their own copy.
        settings += [expanded.openapi, None if ambient else stamp_of(expanded.openapi)]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32]


def problems(server: ServerConfig) -> list[str]:
    """Return what would keep a server from starting, without starting it."""
    # What a caller supplies is not known yet, and neither are the files that it names.
    known = replace(
        server,
        cwd=None if names_caller(server.cwd or "") else server.cwd,
        env_file=None if names_caller(server.env_file or "") else server.env_file,
    )
    expanded = _for_anyone(known)
    found = list(dict.fromkeys(expanded.problems))
    if not any(problem.startswith(("command:", "url:")) for problem in found):
        try:
            _launch(known, expanded)
        except ConfigError as error:
            found.append(str(error))
    return found


def common_credentials(server: ServerConfig) -> dict[str, str]:
    """Return the credentials that are the same for all callers, each with the name of its setting."""
    expanded = _for_anyone(server)
    return _credentials(server, expanded, expanded.env)


def address_of(server: ServerConfig) -> tuple[str, int] | None:
    """Return the host and port of a remote server, unless they depend on the caller or are not valid."""
    if not server.url or server.command or names_caller(written_host(server)):
        return None
    with suppress(ValueError):
        url = urlsplit(_for_anyone(server).url or "")
        if url.hostname:
            return url.hostname, url.port or (443 if url.scheme == "https" else 80)
    return None


def _for_anyone(server: ServerConfig) -> Expansion:
    return Expansion(server, "someone", dict.fromkeys(caller_inputs(server)[1], "something"), 1)


def unblanked_settings(server: ServerConfig) -> list[str]:
    """Name the settings that hold a credential which is too short to be blanked for callers."""
    found = common_credentials(server)
    # Such a word is what a template leaves around a caller's value, or a switch.
    words = ("bearer", "basic", "token", "true", "false", "none", "0", "1")
    return sorted(
        {
            name
            for each, name in found.items()
            if len(each) < SHORTEST_CREDENTIAL and each.lower() not in words
        }
    )


def _expand(
    server: ServerConfig, user: str | None, headers: Mapping[str, str], port: int | None
) -> Expansion:
    expanded = Expansion(server, user, headers, port)
    if expanded.problems:
        raise ConfigError(" ".join(dict.fromkeys(expanded.problems)))
    return expanded


def _launch(server: ServerConfig, expanded: Expansion) -> Launch:
    if server.unsupported:
        raise ConfigError(f"{server.unsupported}. Keep this server in the client's own config.")
    _check_texts(expanded)
    command, args, env = None, expanded.args, {}
    if expanded.command is not None:
        own = {name.upper() if WINDOWS else name: value for name, value in expanded.env.items()}
        env = basics() | inherited(server.inherit_env) | own
        if expanded.cwd and not os.path.isdir(expanded.cwd):
            raise ConfigError(f"cwd: {expanded.cwd} is not a folder. Create it, or correct the path.")
        (command, *words), env["PATH"] = resolve(
            expanded.command, args, env, expanded.cwd, server.search_path
        )
        args = tuple(words)
    # Inherited variables count by name and shape too, but a folder with a long name is no secret.
    private = {
        name: value for name, value in env.items() if is_secret_name(name) or "://" in value
    } | expanded.env
    secrets = find_secrets(
        [*expanded.values, *_secrets_of(expanded.oauth)],
        (*args, expanded.openapi or ""),
        private,
        expanded.url,
        expanded.headers,
    )
    return Launch(
        command=command,
        args=args,
        env=env,
        cwd=expanded.cwd,
        url=expanded.url,
        openapi=expanded.openapi,
        headers=expanded.headers,
        secrets=secrets,
        oauth=expanded.oauth,
        credentials=tuple(_credentials(server, expanded, private)),
    )


def _credentials(server: ServerConfig, expanded: Expansion, env: Mapping[str, str]) -> dict[str, str]:
    def own(template: str, value: str) -> str:
        """A caller's values are theirs to see, and must not be able to disguise the operator's."""
        return expanded.operators_part(template) if names_caller(template) else value

    settings = [
        *((name, own(server.env.get(name, ""), value)) for name, value in env.items()),
        *((name, own(server.headers[name], value)) for name, value in expanded.headers.items()),
        *(("secret", each) for each in _secrets_of(expanded.oauth)),
        ("url", own(server.url or "", expanded.url or "")),
    ]
    return find_credentials(settings, list(map(own, server.args, expanded.args)), expanded.variables)


def _secrets_of(oauth: OAuthConfig | None) -> list[str]:
    if oauth is None:
        return []
    theirs = oauth.identity_provider and oauth.identity_provider.client_secret
    return [each for each in (oauth.client_secret, oauth.private_key, oauth.assertion, theirs) if each]


def _check_texts(expanded: Expansion) -> None:
    if expanded.url is not None and not re.match(r"https?://[^\s/?#]+([/?#]|$)", expanded.url, re.I):
        key, path = ("baseUrl", "v1") if expanded.openapi else ("url", "mcp")
        raise ConfigError(f'{key}: is not a web address. Write it as in "https://example.com/{path}".')
    for name, value in expanded.headers.items():
        if not HEADER_NAME.fullmatch(name):
            raise ConfigError('headers: a name holds a space, colon or the like. Write {"X-Name": "value"}.')
        if re.search(r"[\r\n\0]", value):
            raise ConfigError(f"headers.{name}: holds a line break. Remove it.")
    if any(not name or "=" in name for name in expanded.env):
        raise ConfigError('env: a name is empty or holds "=". Write {"NAME": "value"}.')
    if any(
        "\0" in text
        for text in (expanded.command or "", *expanded.args, *expanded.env, *expanded.env.values())
    ):
        raise ConfigError("a command, argument or variable holds a NUL character. Remove it.")
