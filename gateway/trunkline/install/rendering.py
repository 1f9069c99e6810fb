"""An entry in Trunkline's spelling, written the way a client wants it."""

import re

from trunkline.config.bundled import unbundle
from trunkline.config.clients.formats import ClientFormat
from trunkline.config.clients.oauth_spellings import spell_oauth
from trunkline.config.clients.translation import map_templates
from trunkline.config.documents import Document, texts
from trunkline.config.variables import Reference, substitute


def render(client: ClientFormat, entry: Document) -> Document:
    """Return as much of an entry as the client can express."""
    if "bundled" in entry:
        entry = unbundle("", entry | {"transport": "stdio"})
    entry = map_templates(entry, lambda template: substitute(template, lambda ref: _spell(client, ref)))
    result = _child(client, entry) if "command" in entry else _remote(client, entry)
    if client.timeout_key and entry.get("timeout"):
        result[client.timeout_key] = max(1, round(entry["timeout"] * (1000 if client.milliseconds else 1)))
    for key, spelling in (("include", client.include_key), ("exclude", client.exclude_key)):
        if spelling and key in entry:
            result[spelling] = entry[key]
    return result | client.off if entry.get("disabled") else result


def why_inexpressible(client: ClientFormat, entry: Document) -> str | None:
    """Return why an entry would not work at all in a client's file."""
    if "openapi" in entry:
        return f"{client.title} cannot make a server of an OpenAPI description"
    if "url" not in entry:
        return None
    if "command" in entry:
        return f"{client.title} cannot start a server and then reach it over HTTP"
    return None if client.url_key else f"{client.title} takes no remote server in this file"


def _spell(client: ClientFormat, reference: Reference) -> str:
    """Return a variable as the client writes it."""
    if client.variable == "{env:NAME}" and reference.kind == "file":
        return f"{{file:{reference.name}}}"
    if reference.is_workspace:
        return f"${{{reference.name}}}"
    if reference.kind != "env" or not client.variable or reference.default is not None:
        return reference.text
    return client.variable.replace("$NAME", "${NAME}").replace("NAME", reference.name)


def _child(client: ClientFormat, entry: Document) -> Document:
    words = [entry["command"], *entry.get("args", ())]
    result = client.stdio_fields | (
        {"command": words} if client.command_array else {"command": words[0], "args": words[1:]}
    )
    optional = {client.env_key: entry.get("env"), "cwd": entry.get("cwd"), "envFile": entry.get("envFile")}
    if client.forward_key:
        optional[client.forward_key] = texts(entry.get("inheritEnv"))
    return result | {key: value for key, value in optional.items() if value}


def _remote(client: ClientFormat, entry: Document) -> Document:
    result = client.url_fields | {client.url_key or "url": entry["url"]}
    if entry.get("transport") == "sse" and client.name not in ("opencode", "codex"):
        result = {"type": "sse", "url": entry["url"]}
    for header, value in entry.get("headers", {}).items():
        # Codex expands nothing, and has keys of its own for headers that come from variables.
        found = client.name == "codex" and re.fullmatch(r"(Bearer )?\$\{(?:env:)?(\w+)\}", value)
        if found and found[1] and header.lower() == "authorization":
            result["bearer_token_env_var"] = found[2]
        elif found and not found[1]:
            result.setdefault("env_http_headers", {})[header] = found[2]
        else:
            result.setdefault(client.headers_key, {})[header] = value
    return result | spell_oauth(client, entry["oauth"]) if entry.get("oauth") else result
