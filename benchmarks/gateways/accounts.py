"""A user who has signed in at the gateway and connected their own account at the server."""

from contextlib import ExitStack

from mcp.client.oauth import issuer_hash

from tests.support.oauth_server import OAuthServer
from tests.support.providers import OpenId
from tests.support.signing_in import App, granted, query_of


class AccountStage:
    """An identity provider, and an authorization server for the benchmark's server."""

    def __init__(self, stack: ExitStack) -> None:
        self.provider = stack.enter_context(OpenId())
        self._authority = stack.enter_context(OAuthServer())
        issuer = self._authority.issuer
        self.oauth = {
            "clientId": "bench",
            "authorizationUrl": f"{issuer}/authorize",
            "tokenUrl": f"{issuer}/token",
        }

    async def sign_in_and_connect(self, base_url: str) -> str:
        """Return the user's access token for the gateway."""
        self._authority.clients["bench"] = [
            f"{base_url}/oauth/{issuer_hash(self._authority.issuer)}/callback"
        ]
        app = App(base_url)
        browser = app.http
        offers = await browser.allow(await app.url())
        await browser.follow(await browser.submit(await browser.get("/connect/s0")))
        code = query_of(await browser.submit(offers))["code"]
        return str(granted(await app.redeem(code))["access_token"])
