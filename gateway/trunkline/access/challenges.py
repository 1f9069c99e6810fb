"""How a refused client finds the login: bearer challenges (RFC 6750) and resource metadata (RFC 9728)."""

from typing import Any
from urllib.parse import quote

from trunkline.config.models import JwtConfig
from trunkline.core.http import HTTPError

METADATA_PATH = "/.well-known/oauth-protected-resource"


def challenge(jwt: JwtConfig | None, base_url: str, path: str, rejection: str | None) -> HTTPError:
    """Return the 401 for a credential that was rejected for some reason, or for none at all."""
    fields = {"realm": "trunkline"}
    if rejection is not None:
        fields |= {"error": "invalid_token", "error_description": rejection}
    if jwt is not None:
        fields["resource_metadata"] = _url(base_url, METADATA_PATH + path)
        if jwt.scopes:
            fields["scope"] = " ".join(jwt.scopes)
    header = "Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items())
    text = rejection or "This gateway needs a credential. Send it as `Authorization: Bearer KEY-OR-TOKEN`."
    return HTTPError(401, text, [(b"www-authenticate", header.encode())])


def metadata(jwt: JwtConfig, base_url: str, path: str) -> dict[str, Any]:
    """Describe the endpoint at `path`, or the whole gateway if that is empty."""
    resource = _url(base_url, path)
    # Many providers copy `resource` into the token, and one for the bare host would then be refused.
    if not path.strip("/") and jwt.audience.rstrip("/") == _url(base_url, "/mcp"):
        resource = jwt.audience
    return {
        "resource": resource,
        "resource_name": "Trunkline",
        "authorization_servers": [jwt.issuer],
        "bearer_methods_supported": ["header"],
        **({"scopes_supported": jwt.scopes} if jwt.scopes else {}),
    }


def _url(base_url: str, path: str) -> str:
    return quote(base_url, safe=":/[]%") + quote(path)
