"""How a refused client finds the login: bearer challenges (RFC 6750) and resource metadata (RFC 9728)."""

from typing import Any
from urllib.parse import quote, unquote, urlsplit

from trunkline.config.models import AuthConfig
from trunkline.core.http import ENDPOINT_PATH, HTTPError

METADATA_PATH = "/.well-known/oauth-protected-resource"
_MAX_PATH = 256


def challenge(auth: AuthConfig, base_url: str, path: str, rejection: str | None) -> HTTPError:
    """Return the 401 for a credential that was rejected for some reason, or for none at all."""
    fields = {"realm": "trunkline"}
    if rejection is not None:
        fields |= {"error": "invalid_token", "error_description": rejection}
    if auth.sign_in or auth.jwt:
        fields["resource_metadata"] = _url(base_url, METADATA_PATH + path)
    if auth.jwt and auth.jwt.scopes and not auth.sign_in:
        fields["scope"] = " ".join(auth.jwt.scopes)
    header = "Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items())
    text = rejection or "This gateway needs a credential. Send it as `Authorization: Bearer KEY-OR-TOKEN`."
    return HTTPError(401, text, [(b"www-authenticate", header.encode())])


def metadata(auth: AuthConfig, base_url: str, path: str) -> dict[str, Any]:
    """Describe the endpoint at `path`, or the whole gateway if that is empty."""
    resource, jwt = _url(base_url, path), None if auth.sign_in else auth.jwt
    # Many providers copy `resource` into the token, and one for the bare host would then be refused.
    if jwt and not path.strip("/") and jwt.audience.rstrip("/") == _url(base_url, "/mcp"):
        resource = jwt.audience
    return {
        "resource": resource,
        "resource_name": "Trunkline",
        "authorization_servers": [jwt.issuer if jwt else base_url],
        "bearer_methods_supported": ["header"],
        **({"scopes_supported": jwt.scopes} if jwt and jwt.scopes else {}),
    }


def own_resource(url: str, base_url: str) -> str | None:
    """Return the one spelling of the gateway's URL or of one of its endpoints, or None for any other."""
    try:
        (place, path), (own_place, own_path) = _place_and_path(url), _place_and_path(base_url)
    except ValueError:
        return None
    rest = path[len(own_path) :]
    if place != own_place or not path.startswith(own_path) or len(rest) > _MAX_PATH or not rest.isprintable():
        return None
    return base_url + rest if not rest or ENDPOINT_PATH.fullmatch(rest) else None


def _place_and_path(url: str) -> tuple[object, str]:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return (parts.scheme, parts.hostname, port, parts.username, parts.fragment), unquote(parts.path).rstrip(
        "/"
    )


def _url(base_url: str, path: str) -> str:
    return quote(base_url, safe=":/[]%") + quote(path)
