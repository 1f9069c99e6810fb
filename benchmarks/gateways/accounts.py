"""Users who sign in at the gateway, and may connect their own account at the server."""

import itertools
import re
from contextlib import ExitStack

from mcp.client.oauth import issuer_hash

from tests.support.oauth_server import OAuthServer
from tests.support.providers import OpenId
from tests.support.signing_in import REDIRECT, App, granted, query_of


async def sign_in(base_url: str, connects: bool = False) -> str:
    """Register a client, take a browser through the sign-in, and return the access token."""
    app = App(base_url)
    await app.register(token_endpoint_auth_method="none", grant_types=["authorization_code", "refresh_token"])
    browser = app.http
    page = await browser.get(await app.url())
    while not page.headers.get("location", "").startswith(REDIRECT):
        if page.is_redirect:
            page = await browser.step(page)
            continue
        if connects and (link := re.search(r"/connect/\w+", page.text)):
            await browser.follow(await browser.submit(await browser.get(link[0])))
        page = await browser.submit(page, decision="allow")
    return str(granted(await app.redeem(query_of(page)["code"]))["access_token"])


class AccountStage:
    """An identity provider, and an authorization server for the benchmark's server."""

    def __init__(self, stack: ExitStack, connects: bool = False) -> None:
        self.provider = stack.enter_context(OpenId())
        self.authority = stack.enter_context(OAuthServer())
        self._connects = connects
        self._people = (f"user{n}" for n in itertools.count())
        issuer = self.authority.issuer
        self.oauth = {
            "clientId": "bench",
            "authorizationUrl": f"{issuer}/authorize",
            "tokenUrl": f"{issuer}/token",
        }

    async def new_user(self, base_url: str) -> str:
        """Sign in someone new, and return their access token for the gateway."""
        callback = f"{base_url}/oauth/{issuer_hash(self.authority.issuer)}/callback"
        self.authority.clients["bench"] = [callback]
        person = self.provider.person = self.authority.person = next(self._people)
        self.provider.people[person] = {"roles": ["dev"]}
        token = await sign_in(base_url, self._connects)
        assert not self._connects or self.authority.access_tokens, "no account was connected"
        return token
