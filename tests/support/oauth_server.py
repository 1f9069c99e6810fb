"""A remote MCP server with a strict authorization server of its own, both on loopback.

The browser's cookie `person` says who approves. The tool `whoami` names the token's owner, and `write`
needs the scope of that name. A refresh token works once; `reuses` counts those that came again.
"""

import base64
import secrets
import time
from collections import Counter
from http.cookies import SimpleCookie
from urllib.parse import unquote, urlencode

from tests.support.handler import JsonHandler, LoopbackServer
from tests.support.providers import s256


class OAuthServer(LoopbackServer):
    def __init__(self, *, registration=True):
        super().__init__(JsonHandler)
        self.issuer = self.origin
        self.url = f"{self.issuer}/mcp"
        # What the MCP server says its authorization server is.
        self.named_issuer = self.issuer
        self.registration = registration
        # Redirect URIs by client id, and the secrets of those that have one.
        self.clients, self.client_secrets = {}, {}
        self.person, self.lifetime = "alice", 3600
        self.tools = ["whoami", "write"]
        self.codes, self.access_tokens, self.refresh_tokens = {}, {}, {}
        self.refreshes, self.reuses, self.calls = Counter(), 0, 0
        # Each authorization request, each token request, and each `Authorization` that /mcp has seen.
        self.logins, self.token_requests, self.presented = [], [], set()
        # Gives the owner of a token by any other grant, or None.
        self.other_grant = lambda form: None
        self.before_refresh = lambda: None

    def answer(self, path, fields, headers):
        if path.startswith("/.well-known/oauth-protected-resource"):
            return 200, {
                "resource": self.url,
                "authorization_servers": [self.named_issuer],
                "scopes_supported": ["read"],
            }
        if path == "/.well-known/oauth-authorization-server":
            names = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
            names |= {"registration": "register"} if self.registration else {}
            endpoints = {f"{name}_endpoint": f"{self.issuer}/{path}" for name, path in names.items()}
            return 200, {"issuer": self.issuer, "code_challenge_methods_supported": ["S256"], **endpoints}
        known = path in ("/mcp", "/register", "/authorize", "/token", "/revoke")
        return getattr(self, path[1:])(fields, headers) if known else (404, {})

    def register(self, metadata, headers):
        self.clients[id := secrets.token_hex(8)] = metadata["redirect_uris"]
        return 201, metadata | {"client_id": id, "token_endpoint_auth_method": "none"}

    def authorize(self, login, headers):
        if login["redirect_uri"] not in self.clients.get(login["client_id"], ()):
            return 400, {"error": "invalid_request"}
        cookie, code = SimpleCookie(headers.get("Cookie", "")).get("person"), secrets.token_hex()
        self.logins.append(login)
        self.codes[code] = person, _ = cookie.value if cookie else self.person, login
        answer = {"code": code} if person else {"error": "access_denied"}
        return (
            302,
            {},
            {"Location": f"{login['redirect_uri']}?{urlencode(answer | {'state': login['state']})}"},
        )

    def token(self, form, headers):
        if basic := headers.get("Authorization"):
            pair = base64.b64decode(basic.split()[1]).decode().split(":")
            form |= dict(zip(("client_id", "client_secret"), map(unquote, pair), strict=True))
        self.token_requests.append(form)
        if form.get("client_secret") != self.client_secrets.get(form.get("client_id")):
            return 401, {"error": "invalid_client"}
        if form["grant_type"] == "authorization_code":
            person, login = self.codes.pop(form["code"], (None, {}))
            person = person if s256(form["code_verifier"]) == login.get("code_challenge") else None
            scope = login.get("scope", "")
        elif form["grant_type"] == "refresh_token":
            self.before_refresh()
            person, scope = self.refresh_tokens.pop(form["refresh_token"], (None, ""))
            self.refreshes[person] += 1
            self.reuses += person is None
        else:
            person, scope = self.other_grant(form), form.get("scope", "")
        if person is None:
            return 400, {"error": "invalid_grant"}
        access, refresh = f"access-{secrets.token_hex()}", f"refresh-{secrets.token_hex()}"
        self.access_tokens[access] = person, scope, time.time() + self.lifetime
        self.refresh_tokens[refresh] = person, scope
        return 200, {
            "access_token": access,
            "refresh_token": refresh,
            "expires_in": self.lifetime,
            "scope": scope,
        }

    def revoke(self, form, headers):
        self.refresh_tokens.pop(form["token"], None)
        return 200, {}

    def mcp(self, message, headers):
        self.presented.add(authorization := headers.get("Authorization", ""))
        person, scope, expires = self.access_tokens.get(authorization.removeprefix("Bearer "), ("", "", 0))
        if expires < time.time():
            return 401, {}, {"WWW-Authenticate": 'Bearer error="invalid_token"'}
        if "id" not in message:
            return 202 if message else 405, {}
        if message["method"] == "initialize":
            info = {"name": "private", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
        elif message["method"] == "tools/list":
            names = [*self.tools, f"only_for_{person}"]
            result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
        elif message["method"] != "tools/call":
            return 200, {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "No."}}
        elif message["params"]["name"] == "write" and "write" not in scope.split():
            return 403, {}, {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write"'}
        else:
            self.calls += 1
            quoted = message["params"].get("arguments", {}).get("quote")
            result = {"content": [{"type": "text", "text": f"{person} {quoted}" if quoted else person}]}
        return 200, {"jsonrpc": "2.0", "id": message["id"], "result": result}
