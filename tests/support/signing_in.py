"""An OAuth client and a browser without a window, which go through `auth.signIn` step by step.

tokens = await App(base_url).sign_in("alice")
async with connect(gateway, headers=tokens.headers) as client: ...
"""

import html
import itertools
import re
import secrets
import ssl
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx

from tests.support.providers import s256

REDIRECT = "http://127.0.0.1:9/callback"
# Loading the system's certificates for each client would take longer than the sign-in.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def query_of(response):
    assert response.is_redirect, response.text
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


class Browser:
    """Keeps cookies. With `replicas`, it sends each request for `base_url` to the next of them."""

    def __init__(self, base_url, person=None, replicas=None):
        self.base_url = base_url
        self.cookies = {"person": person} if person else {}
        self.replicas = itertools.cycle(replicas or [base_url])

    async def send(self, method, url, headers=None, **options):
        url = self.base_url + url if url.startswith("/") else url
        if url.startswith(f"{self.base_url}/"):
            url = next(self.replicas) + url.removeprefix(self.base_url)
        cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items())}
        async with httpx.AsyncClient(verify=_NO_CERTIFICATES, trust_env=False, timeout=30) as http:
            response = await http.request(method, url, headers=cookie | (headers or {}), **options)
        for line in response.headers.get_list("set-cookie"):
            name, _, value = line.partition(";")[0].partition("=")
            self.cookies = {k: v for k, v in (self.cookies | {name: value}).items() if v}
        return response

    async def get(self, url, **options):
        return await self.send("GET", url, **options)

    async def submit(self, page, headers=None, **fields):
        """Send a page's form. A field that is None is left out."""
        assert "<form" in page.text, page.text
        action = html.unescape(re.search(r'action="([^"]+)"', page.text)[1])
        hidden = {
            k: html.unescape(v) for k, v in re.findall(r'"hidden" name="(\w+)" value="([^"]*)"', page.text)
        }
        form = {name: value for name, value in (hidden | fields).items() if value is not None}
        return await self.send("POST", action, {"Origin": "null"} | (headers or {}), data=form)

    async def step(self, response):
        assert response.is_redirect, response.text
        return await self.get(response.headers["location"])

    async def follow(self, response):
        while response.is_redirect:
            response = await self.step(response)
        return response

    async def allow(self, url):
        """Consent and sign in. Return the gateway's answer to the provider's callback."""
        return await self.step(await self.step(await self.submit(await self.get(url), decision="allow")))


class Tokens(dict):
    @property
    def headers(self):
        return {"Authorization": f"Bearer {self['access_token']}"}


class App:
    """An MCP client's side of OAuth."""

    def __init__(self, base_url, replicas=None):
        self.base_url, self.replicas = base_url, replicas
        self.http = Browser(base_url, replicas=replicas)
        self.verifier = secrets.token_urlsafe(32)
        self.client_id = None

    async def register(self, **metadata):
        metadata = {"client_name": "Test app", "redirect_uris": [REDIRECT]} | metadata
        response = await self.http.send("POST", "/register", json=metadata)
        self.client_id = response.json().get("client_id")
        return response

    async def url(self, **changes):
        """Return where the browser starts. A field that is None is left out."""
        if self.client_id is None:
            await self.register()
        fields = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": REDIRECT,
            "state": "the state",
            "code_challenge": s256(self.verifier),
            "code_challenge_method": "S256",
            "resource": f"{self.base_url}/mcp",
        }
        return "/authorize?" + urlencode({k: v for k, v in (fields | changes).items() if v is not None})

    async def authorize(self, person=None, **changes):
        """Return the fields with which the browser comes back."""
        self.browser = Browser(self.base_url, person, self.replicas)
        return query_of(await self.browser.allow(await self.url(**changes)))

    async def token(self, **form):
        return await self.http.send("POST", "/token", data={"client_id": self.client_id} | form)

    async def redeem(self, code, **changes):
        form = {"code": code, "code_verifier": self.verifier, "redirect_uri": REDIRECT}
        return await self.token(grant_type="authorization_code", **form | changes)

    async def sign_in(self, person=None, **changes):
        answer = await self.authorize(person, **changes)
        assert "code" in answer, answer
        return granted(await self.redeem(answer["code"]))

    async def refresh(self, tokens, **changes):
        return await self.token(grant_type="refresh_token", refresh_token=tokens["refresh_token"], **changes)


def granted(response):
    assert response.status_code == 200, response.text
    return Tokens(response.json())
