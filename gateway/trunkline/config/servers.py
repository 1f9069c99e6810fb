"""A server's settings, from its translated entry and the defaults."""

import re

from trunkline.config.bundled import DEFAULT_SERVERS, unbundle
from trunkline.config.clients.oauth_spellings import unusable_keys
from trunkline.config.clients.translation import SPELLINGS
from trunkline.config.conversion import convert, keys_of
from trunkline.config.documents import Document
from trunkline.config.errors import ConfigError
from trunkline.config.models import SandboxConfig, ServerConfig
from trunkline.config.rates import check_rate
from trunkline.config.redact_patterns import check_patterns
from trunkline.config.typos import RESTRICTING, is_remark, refuse_restrictions, unenforced_key, unknown_keys
from trunkline.config.variables import caller_inputs, names_caller, written_host

CLIENT_FACTS = {"disabledReason", "clientRules"}
SERVER_KEYS = (
    keys_of(ServerConfig) - {"name", "folder", "workspace", "unsupported", "provided"} - CLIENT_FACTS
)
# What makes one server differ from the next cannot have a default.
DEFAULT_KEYS = SERVER_KEYS - {"command", "args", "url", "bundled", "transport", "prefix", "rename", "oauth"}
DEFAULT_KEYS -= {"openapi", "baseUrl"}
_VITAL = RESTRICTING & (SERVER_KEYS | SPELLINGS)


def build_server(
    where: str, entry: Document, defaults: Document, *, auth: bool, **facts: object
) -> ServerConfig:
    """`facts` are the fields that come from the file and not from the entry, such as `name`."""
    unsupported = _why_unsupported(entry)
    own = entry
    if "bundled" in entry:
        entry = unbundle(where, entry)
    if "openapi" in entry or "baseUrl" in entry:
        entry = _as_remote(where, entry)
    entry = with_defaults(entry, defaults)
    if "openapi" in entry:
        # Reading a large description takes longer than all the rest of a start.
        entry.setdefault("lazy", True)
    transport = "http" if unsupported else "stdio" if facts.get("provided") else _transport(where, entry)
    settings = {key: value for key, value in entry.items() if key in SERVER_KEYS}
    settings["sandbox"] = False if unsupported else _sandbox(where, entry, own, auth=auth)
    settings = {
        "prefix": facts["name"],
        **settings,
        **facts,
        "transport": transport,
        "unsupported": unsupported,
    }
    server = convert(f"{where}.", settings, ServerConfig)
    if server.scope == "shared" and "bundled" in own and "scope" not in own and _names_caller(server):
        server = convert(f"{where}.", settings | {"scope": "user"}, ServerConfig)
    if own.get("singleton") and not server.command:
        raise ConfigError(f'{where}.singleton: is for a server with a "command". Remove it from this one.')
    if not server.disabled:
        _check_guards(where, server)
        _check_callers(where, server, auth=auth, scope_written="scope" in entry or server.provided)
    return server


def note_unknown(where: str, entry: Document, known: set[str], notes: list[str]) -> None:
    unknown = unknown_keys(f"{where}.", entry, known, _VITAL)
    if misplaced := {"allow", "deny", "roles"}.intersection(unknown):
        raise ConfigError(
            f'{where}.{min(misplaced)}: has no effect on a server. Use "include" or "exclude" here, '
            'or move it to the top-level "roles".'
        )
    refuse_restrictions(
        f"{where}.", entry, unknown, 'Remove it; "include" and "exclude" choose a server\'s tools.'
    )
    if unknown := [*unknown, *unusable_keys(entry)]:
        notes.append(f"{where}: unknown keys are ignored: {', '.join(unknown)}")


def _sandbox(where: str, entry: Document, own: Document, *, auth: bool) -> object:
    """Return the `sandbox` in force: the one written, or else the default."""
    written = entry.get("sandbox")
    if "command" not in entry:
        if own.get("sandbox"):
            raise ConfigError(
                f"{where}.sandbox: confines a process, and this server has none here. Remove it."
            )
        return False
    if written is None:
        return auth and entry.get("bundled") not in DEFAULT_SERVERS
    if isinstance(written, dict):
        known = keys_of(SandboxConfig)
        if unknown := [key for key in written if key not in known and not is_remark(key)]:
            raise unenforced_key(f"{where}.sandbox.{unknown[0]}", known)
    return written


def _why_unsupported(entry: Document) -> str | None:
    if entry.get("transport") in ("ws", "websocket") or re.match(
        r"(wss?|unix|pipe)://", str(entry.get("url"))
    ):
        return "it is reached over a WebSocket, socket file or pipe, and Trunkline speaks stdio, HTTP and SSE"
    if entry.get("sandboxEnabled"):
        return "it runs in its client's sandbox, which Trunkline cannot provide"
    return None


def with_defaults(entry: Document, defaults: Document) -> Document:
    merged = defaults | entry
    # A server's own list must not undo what the defaults hide.
    for key, kind in (
        ("exclude", list),
        ("searchPath", list),
        ("env", dict),
        ("sandbox", dict),
        ("headers", dict),
    ):
        ours, common = entry.get(key), defaults.get(key)
        if isinstance(ours, kind) and isinstance(common, kind):
            merged[key] = defaults[key] + entry[key] if kind is list else defaults[key] | entry[key]
    return merged | _joined_guards(entry, defaults)


def _joined_guards(entry: Document, defaults: Document) -> Document:
    """A server's own guards add to those of the defaults."""
    joined: Document = {}
    for key in ("confirm", "redact"):
        lists = [[each] if each == "destructive" else each for each in (defaults.get(key), entry.get(key))]
        if all(isinstance(each, list) for each in lists):
            joined[key] = [item for each in lists for item in each or ()]
    common, ours = defaults.get("arguments"), entry.get("arguments")
    if isinstance(common, dict) and isinstance(ours, dict):
        both = {glob: {"allOf": [common[glob], ours[glob]]} for glob in common if glob in ours}
        joined["arguments"] = common | ours | both
    return joined


def _as_remote(where: str, entry: Document) -> Document:
    """Give a REST service's entry the `url` that its headers and its login belong to, if that is known."""
    document = entry.get("openapi")
    if not isinstance(document, str) or entry.keys() & {"command", "url", "bundled"}:
        raise ConfigError(
            f'{where}: a REST service needs "openapi", a path or URL, and may have "baseUrl".'
            ' Remove any "command", "url" or "bundled" beside them.'
        )
    if names_caller(document):
        raise ConfigError(
            f"{where}.openapi: a caller may not choose it. Move ${{user}} or the header elsewhere."
        )
    if "baseUrl" in entry:
        return entry | {"url": entry["baseUrl"]}
    if not entry.get("oauth") and entry.get("oauth") != {}:
        return entry
    if not document.startswith(("http://", "https://", "${")):
        raise ConfigError(f'{where}.oauth: needs the address of the service. Add "baseUrl" beside "openapi".')
    origin = re.match(r"https?://[^/]+|\$\{[^}]*\}", document)
    return entry | {"url": origin[0] if origin else document}


def _transport(where: str, entry: Document) -> object:
    if "openapi" in entry:
        return "http"
    if "command" not in entry and "url" not in entry:
        raise ConfigError(f'{where}: names no server. Give it a "command", a "url" or "bundled".')
    transport = entry.get("transport", "http" if "url" in entry else "stdio")
    needed = "command" if transport == "stdio" else "url"
    if transport in ("stdio", "http", "sse") and needed not in entry:
        raise ConfigError(
            f'{where}: the {transport} transport needs a "{needed}". Add it, or remove the type.'
        )
    if transport == "stdio":
        entry.pop("url", None)
    return transport


def _names_caller(server: ServerConfig) -> bool:
    return any(caller_inputs(server))


def _check_guards(where: str, server: ServerConfig) -> None:
    check_rate(f"{where}.rate", server.rate)
    check_patterns(f"{where}.redact", server.redact)
    if server.arguments:
        from trunkline.config.argument_schemas import check_schemas

        check_schemas(f"{where}.arguments", server.arguments)


def _check_callers(where: str, server: ServerConfig, *, auth: bool, scope_written: bool) -> None:
    uses_user, headers = caller_inputs(server)
    if "authorization" in headers:
        raise ConfigError(
            f"{where}: ${{header:Authorization}} would pass on the caller's gateway credential. "
            "Have callers send this server's credential in a header of its own."
        )
    if uses_user and not auth:
        raise ConfigError(
            f'{where}: ${{user}} needs "auth", which tells users apart. Add it, or remove ${{user}}.'
        )
    if _names_caller(server) and server.scope == "shared":
        raise ConfigError(
            f'{where}.scope: a "shared" server has one instance for everyone, so its settings cannot hold '
            '${user} or ${header:…}. Write "scope": "user".'
        )
    host = written_host(server)
    domain = ".".join(host.split(".")[-2:])
    if any(map(names_caller, (server.command or "", server.env.get("PATH", ""), domain))):
        raise ConfigError(
            f"{where}: a caller may not choose the command, the PATH or the URL's domain. "
            "Move ${user} or ${header:…} to args, env, headers or the URL's path."
        )
    if auth and not scope_written and not _names_caller(server):
        raise ConfigError(
            f'{where}.scope: must be written when "auth" is on, here or in "defaults". "user" gives each '
            'user an instance of their own, and "shared" gives everyone the same one, with its state and '
            "cache. Either way, the folders and accounts that it is given are common to all users, "
            "unless its settings hold ${user} or ${header:NAME}."
        )
