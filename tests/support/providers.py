"""Stand-ins for identity providers on loopback, each with the quirks that its documentation states.

    with OpenId() as provider:
        config = {"auth": {"signIn": provider.settings}}
        provider.people["bob"] = {"roles": ["ops"]}
        provider.person = "bob"

Their login page signs in `person` at once, or whoever the cookie `person` names.
"""

import base64
import hashlib
import json
import secrets
import time
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, quote_plus, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.handler import LoopbackServer

CLIENT_ID, CLIENT_SECRET = "gateway", "s3cret+/&= of the gateway"


def s256(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


class OpenId(LoopbackServer):
    """A strict OpenID provider. A refresh token works once, and using it again ends the person's others."""

    path = ""
    scopes = ("openid", "profile", "email", "offline_access")
    rotates = sends_iss = True

    def __init__(self):
        super().__init__(_Handler)
        self.issuer = self.origin + self.path
        self.settings = {"issuer": self.issuer, "clientId": CLIENT_ID, "clientSecret": CLIENT_SECRET}
        # Claims by person. Deleting someone deprovisions them.
        self.people = {"alice": {"roles": ["dev"]}}
        self.person = "alice"
        self.logins, self.codes, self.access_tokens, self.refresh_tokens = [], {}, {}, {}
        self.refreshes = 0
        # A status and a body to send in place of every answer.
        self.outage = None
        # Changes to the metadata, to each ID token, and to the redirect back.
        self.metadata_changes, self.token_changes, self.answer_changes = {}, {}, {}
        self.before_refresh = lambda: None
        self.key = ec.generate_private_key(ec.SECP256R1())
        self._public = jwt.get_algorithm_by_name("ES256").to_jwk(self.key.public_key(), as_dict=True)

    def sign(self, claims, **headers):
        """A claim that is None is left out."""
        usual = {
            "iss": self.issuer,
            "iat": time.time(),
            "exp": time.time() + 86400,
            "jti": secrets.token_hex(8),
        }
        present = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(present, self.key, "ES256", headers)

    def answer(self, path, fields, headers):
        routes = {
            "/.well-known/openid-configuration": lambda *_: (200, self.metadata() | self.metadata_changes),
            "/jwks": lambda *_: (200, {"keys": [self._public]}),
            "/authorize": self.authorize,
            "/token": self.token,
            "/userinfo": self.userinfo,
        }
        return routes.get(path.removeprefix(self.path), lambda *_: (404, {}))(fields, headers)

    def metadata(self):
        return {
            "issuer": self.issuer,
            "authorization_endpoint": f"{self.issuer}/authorize",
            "token_endpoint": f"{self.issuer}/token",
            "userinfo_endpoint": f"{self.issuer}/userinfo",
            "jwks_uri": f"{self.issuer}/jwks",
            "scopes_supported": self.scopes,
            "authorization_response_iss_parameter_supported": self.sends_iss,
        }

    def authorize(self, login, headers):
        cookie = SimpleCookie(headers.get("Cookie", "")).get("person")
        person, code = cookie.value if cookie else self.person, secrets.token_hex()
        self.logins.append(login)
        self.codes[code] = person, login
        error = "access_denied" if person not in self.people else self.objection_to(login)
        answer = {"error": error} if error else {"code": code}
        answer |= {
            "state": login["state"],
            "iss": self.issuer if self.sends_iss else None,
        } | self.answer_changes
        return 302, f"{login['redirect_uri']}?{urlencode({k: v for k, v in answer.items() if v})}"

    def objection_to(self, login):
        return None if set(login["scope"].split()) <= set(self.scopes) else "invalid_scope"

    def token(self, form, headers):
        basic = base64.b64encode(f"{CLIENT_ID}:{quote_plus(CLIENT_SECRET)}".encode()).decode()
        if headers.get("Authorization") != f"Basic {basic}" and form.get("client_secret") != CLIENT_SECRET:
            return 401, {"error": "invalid_client"}
        if is_refresh := "refresh_token" in form:
            self.refreshes += 1
            self.before_refresh()
            take = self.refresh_tokens.pop if self.rotates else self.refresh_tokens.get
            person, login = take(form["refresh_token"], (None, None))
            if person is None:
                self.refresh_tokens.clear()
        else:
            person, login = self.codes.pop(form["code"], (None, {}))
            proof = s256(form["code_verifier"]), form["redirect_uri"]
            if proof != (login.get("code_challenge"), login.get("redirect_uri")):
                person = None
        if person not in self.people:
            return 400, {"error": "invalid_grant"}
        tokens = {"access_token": f"access-{secrets.token_hex()}", "token_type": "Bearer", "expires_in": 3600}
        self.access_tokens[tokens["access_token"]] = person, login
        if self.gives_refresh_token(login) and (self.rotates or not is_refresh):
            tokens["refresh_token"] = f"refresh-{secrets.token_hex()}"
            self.refresh_tokens[tokens["refresh_token"]] = person, login
        if claims := self.id_claims(person, login, is_refresh):
            usual = {"aud": CLIENT_ID, "nonce": None if is_refresh else login["nonce"]}
            tokens["id_token"] = self.sign(usual | claims | self.token_changes)
        return 200, tokens

    def gives_refresh_token(self, login):
        return "offline_access" in login["scope"] and login.get("prompt") == "consent"

    def id_claims(self, person, login, is_refresh):
        return {"sub": person} | self.people[person]

    def bearer(self, headers):
        person, login = self.access_tokens.get(headers["Authorization"].split()[1], (None, None))
        return (person, login) if person in self.people else (None, None)

    def userinfo(self, fields, headers):
        person, _ = self.bearer(headers)
        return (200, {"sub": person} | self.people[person]) if person else (401, {})


class Entra(OpenId):
    """No PKCE in the metadata, no `resource`, no consent by users, a `sub` for each app, and 200 groups."""

    path, sends_iss = "/72f988bf-0000-4000-8000-2d7cd011db47/v2.0", False

    def metadata(self):
        methods = ["client_secret_post", "private_key_jwt", "client_secret_basic"]
        return super().metadata() | {
            "cloud_instance_name": "microsoftonline.com",
            "token_endpoint_auth_methods_supported": methods,
        }

    def objection_to(self, login):
        return "invalid_target" if "resource" in login else "consent_required" if "prompt" in login else None

    def gives_refresh_token(self, login):
        return "offline_access" in login["scope"]

    def id_claims(self, person, login, is_refresh):
        claims = {"sub": s256(CLIENT_ID + person), "oid": f"oid-{person}", "tid": self.path[1:37]}
        claims |= self.people[person]
        if len(claims.get("groups", ())) > 200:
            claims |= {"groups": None, "_claim_names": {"groups": "src1"}}
        return claims

    def userinfo(self, fields, headers):
        return 401, {}


class Okta(OpenId):
    """The org server: groups need their scope, and the code flow's ID token is a thin one without them."""

    scopes, sends_iss = (*OpenId.scopes, "groups"), False

    def id_claims(self, person, login, is_refresh):
        return {"sub": person}

    def userinfo(self, fields, headers):
        status, claims = super().userinfo(fields, headers)
        if status == 200 and "groups" not in self.bearer(headers)[1]["scope"].split():
            claims.pop("groups", None)
        return status, claims


class Google(OpenId):
    """No `offline_access` but `access_type`, one lasting refresh token, no groups, and `hd` for Workspace."""

    scopes, rotates = ("openid", "email", "profile"), False

    def gives_refresh_token(self, login):
        return (login.get("access_type"), login.get("prompt")) == ("offline", "consent")


class GitHub(OpenId):
    """No metadata, ID token or expiry; errors with status 200; ten tokens for each user; pages of teams.

    A person is `{"id": 7, "orgs": {"acme": "active"}, "teams": [("acme", "dev")]}`.
    """

    scopes, sends_iss = ("read:org",), False

    def __init__(self):
        super().__init__()
        self.settings |= {"provider": "github", "require": {"org": "acme"}}
        self.people = {"alice": {"id": 7, "orgs": {"acme": "active"}, "teams": [("Acme", "dev")]}}

    def answer(self, path, fields, headers):
        if path == "/login/oauth/authorize":
            return self.authorize(fields, headers)
        if path == "/login/oauth/access_token":
            return self._access_token(fields, headers)
        name, _ = self.bearer(headers)
        if name is None:
            return 401, {"message": "Bad credentials"}
        person, path = self.people[name], path.removeprefix("/api/v3")
        if path == "/user":
            return 200, {"id": person["id"], "login": name}
        if path == "/user/teams":
            size, page = int(fields.get("per_page", 30)), int(fields.get("page", 1))
            teams = person["teams"][size * (page - 1) : size * page]
            return 200, [{"slug": slug, "organization": {"login": org}} for org, slug in teams]
        state = person["orgs"].get(path.removeprefix("/user/memberships/orgs/"))
        return (200, {"state": state}) if state else (404, {"message": "Not Found"})

    def _access_token(self, form, headers):
        status, tokens = self.token(form, headers)
        if headers.get("Accept") != "application/json":
            return 200, urlencode(tokens)
        if status != 200:
            return 200, {
                "error": "bad_verification_code" if status == 400 else "incorrect_client_credentials"
            }
        person = self.access_tokens[tokens["access_token"]][0]
        for token in [token for token, (owner, _) in self.access_tokens.items() if owner == person][:-10]:
            del self.access_tokens[token]
        return 200, {"access_token": tokens["access_token"], "token_type": "bearer", "scope": "read:org"}

    def id_claims(self, person, login, is_refresh):
        return None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode() or url.query
        status, value = self.server.outage or self.server.answer(
            url.path, dict(parse_qsl(text)), self.headers
        )
        body = (value if isinstance(value, str) else json.dumps(value)).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        if status == 302:
            self.send_header("Location", value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET
