"""A client's own OAuth settings for a server, in Trunkline's spelling and back."""

import re
from typing import Any

from trunkline.config.clients.formats import ClientFormat
from trunkline.config.conversion import keys_of
from trunkline.config.documents import Document, members
from trunkline.config.models import OAuthConfig

_KEYS = keys_of(OAuthConfig)
_SYNONYMS = {
    **dict.fromkeys(("client_id", "CLIENT_ID"), "clientId"),
    **dict.fromkeys(("client_secret", "CLIENT_SECRET"), "clientSecret"),
    **dict.fromkeys(("callback_url", "redirect_uri"), "redirectUri"),
    "callback_port": "callbackPort",
    "scope": "scopes",
}
# Where each client has the browser sent back, which is what its users have registered.
_REDIRECTS = {
    "cursor": "http://localhost:8787/callback",
    "gemini": "http://localhost:7777/oauth/callback",
    "opencode": "http://127.0.0.1:19876/mcp/oauth/callback",
    "vscode": "http://127.0.0.1:33418/",
}
_WELL_KNOWN = re.compile(r"/\.well-known/(oauth-authorization-server|openid-configuration)")


def gather_oauth(entry: Document, client: ClientFormat) -> None:
    """Put all of an entry's OAuth settings under `oauth`. Keys that Trunkline lacks stay there."""
    written = entry.pop("oauth", None)
    if "CLIENT_ID" in members(entry.get("auth")):
        written = entry.pop("auth")
    if not entry.keys() & {"url", "openapi"} or written is False or members(written).get("enabled") is False:
        return
    beside = {ours: entry.pop(key) for key, ours in _beside(client).items() if key in entry}
    if written is True or (written is None and beside):
        written = {}
    if isinstance(written, dict):
        written = _translated(beside | written, client)
    if written is not None:
        entry["oauth"] = written


def _beside(client: ClientFormat) -> dict[str, str]:
    return {"scopes": "scopes", "oauth_resource": "resource"} if client.name == "codex" else {}


def _translated(written: Document, client: ClientFormat) -> Document:
    oauth = {_SYNONYMS.get(key, key): value for key, value in written.items() if value not in (None, "")}
    oauth.pop("enabled", None)
    if isinstance(oauth.get("scopes"), str):
        oauth["scopes"] = oauth["scopes"].split()
    if type(oauth.get("clientId")) is int:
        oauth["clientId"] = str(oauth["clientId"])
    if _WELL_KNOWN.search(url := str(oauth.get("authServerMetadataUrl"))):
        del oauth["authServerMetadataUrl"]
        oauth.setdefault("issuer", _WELL_KNOWN.sub("", url).partition("?")[0])
    if "clientId" in oauth and (redirect := _REDIRECTS.get(client.name)):
        oauth.setdefault("redirectUri", redirect)
    return oauth


def unusable_keys(entry: Document) -> list[str]:
    """Return the keys of a translated entry's `oauth` that Trunkline would pass over."""
    return [
        f"oauth.{key}" for key, value in members(entry.get("oauth")).items() if value and key not in _KEYS
    ]


def spell_oauth(client: ClientFormat, oauth: Document) -> Document:
    """Return the keys that say as much of `oauth` as a client understands."""

    def pick(**names: str) -> dict[str, Any]:
        return {theirs: oauth[ours] for theirs, ours in names.items() if ours in oauth}

    scopes = " ".join(oauth.get("scopes", ()))
    match client.name:
        case "cursor":
            auth = pick(CLIENT_ID="clientId", CLIENT_SECRET="clientSecret", scopes="scopes")
            return {"auth": auth} if "CLIENT_ID" in auth else {}
        case "codex":
            inner = pick(client_id="clientId", callback_port="callbackPort")
            return pick(scopes="scopes", oauth_resource="resource") | ({"oauth": inner} if inner else {})
        case "claude-code" | "opencode" if scopes:
            rest = {key: value for key, value in oauth.items() if key != "scopes"}
            return {"oauth": rest | {"scope" if client.name == "opencode" else "scopes": scopes}}
    return {"oauth": oauth}
