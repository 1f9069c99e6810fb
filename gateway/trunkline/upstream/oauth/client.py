"""The SDK's OAuth client, on Trunkline's token store. Slow to import."""

import math
import re
import time
from pathlib import Path

from mcp.client.oauth import (
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    authorize_in_browser,
)

__all__ = ["OAuthClient", "OAuthError", "OAuthUnavailableError", "explain"]

_USE_A_TOKEN = 'Get a token from the service and give it as "headers": {"Authorization": "Bearer ${TOKEN}"}'
_FOR_PROGRAMMERS = re.compile(r"\. (?:(?!\. ).)*ServerSettings\(.*")


class OAuthClient:
    def __init__(self, url: str, folder: Path) -> None:
        # A key kept beside the store would protect nothing; the file's permissions do.
        app = OAuthApp("Trunkline", store=FileOAuthStore(folder, encryption_key=None))
        self._auth = app.auth(url, user_id="trunkline")

    async def log_in(self) -> None:
        await authorize_in_browser(self._auth)

    async def token(self, rejected: str | None) -> tuple[str, float]:
        """Return an access token, refreshed if need be, and the time by which to ask again."""
        token = await self._auth.get_access_token(rejected_token=rejected)
        stored = await self._auth.get_tokens()
        if stored is None or stored.access_token != token:
            return token, 0
        if stored.expires_at is None:
            return token, math.inf
        # Asking at half of the time that is left lets the SDK refresh it before it expires.
        return token, (time.time() + stored.expires_at) / 2


def explain(error: OAuthError, folder: Path) -> str:
    """Return the cause and the remedy. The SDK's own advice is for programmers."""
    if isinstance(error, PreRegistrationRequiredError):
        return f"its authorization server does not let clients register themselves. {_USE_A_TOKEN}"
    if error.reason == "pkce_not_advertised":
        return (
            "its authorization server does not say that it supports PKCE, without which a login can be "
            f'stolen. Ask its operator to list "S256" in `code_challenge_methods_supported`. {_USE_A_TOKEN}'
        )
    if (cause := _FOR_PROGRAMMERS.sub("", str(error))) != str(error):
        return f"{cause}. {_USE_A_TOKEN}"
    if error.reason == "store_failed":
        return f"the token store is unusable ({error.__cause__}). Repair or delete {folder}"
    return {
        "access_denied": "access was denied in the browser. Run the command again to retry",
        "expired": "the browser did not come back in five minutes. Run the command again to retry",
        "insecure_server_url": "tokens are sent only over HTTPS or on loopback. Give it an https:// URL",
    }.get(error.reason, str(error))
