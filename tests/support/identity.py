"""An MCP server on loopback, behind the SDK's OAuth authorization server, with PKCE and registration."""

import secrets
import shlex
import socket
import sys
import threading
import time

import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizeError,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthToken

# For $BROWSER: follows redirects, as the browser of someone who is signed in already does.
_VISIT = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
BROWSER = shlex.join([sys.executable, "-c", _VISIT, "%s"])


class Identity:
    """Serves the tool `whoami` at `url`. A refresh token works once, and `refreshes` counts the attempts."""

    def __init__(self, *, registration=True, port=0):
        # Who approves the next login; None declines it.
        self.person = "alice"
        # What a client is told. The server takes a token for an hour in any case.
        self.lifetime = 3600
        self.refreshes = 0
        self.access_tokens = {}
        self.refresh_tokens = {}
        self.clients = {}
        self._codes = {}
        self._listener = socket.create_server(("127.0.0.1", port))
        origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{origin}/mcp"
        settings = AuthSettings(
            issuer_url=origin,
            resource_server_url=self.url,
            validate_token_resource=True,
            client_registration_options=ClientRegistrationOptions(enabled=registration),
        )
        server = MCPServer("private", auth_server_provider=self, auth=settings, log_level=None)
        server.add_tool(lambda: get_access_token().subject, name="whoami")
        config = uvicorn.Config(server.streamable_http_app(), log_config=None, timeout_graceful_shutdown=0)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[self._listener]], daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.should_exit = True
        self._thread.join()

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def authorize(self, client, params):
        if self.person is None:
            raise AuthorizeError("access_denied")
        code = secrets.token_hex()
        self._codes[code] = AuthorizationCode(
            **params.model_dump(exclude={"state", "scopes"}),
            code=code,
            scopes=[],
            expires_at=time.time() + 300,
            client_id=client.client_id,
            subject=self.person,
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self._codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(code)

    async def load_refresh_token(self, client, token):
        self.refreshes += 1
        return self.refresh_tokens.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        return self._issue(token)

    async def load_access_token(self, token):
        return self.access_tokens.get(token)

    def _issue(self, grant):
        claims = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        access, refresh = secrets.token_hex(), secrets.token_hex()
        expires_at = int(time.time() + 3600)
        self.access_tokens[access] = AccessToken(token=access, expires_at=expires_at, **claims)
        self.refresh_tokens[refresh] = RefreshToken(token=refresh, **claims)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)
