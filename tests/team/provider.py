"""An identity provider on loopback: it publishes signing keys, and signs in whoever `person` names."""

import json
import secrets
import time
from urllib.parse import urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.handler import JsonHandler, LoopbackServer
from tests.support.providers import s256

AUDIENCE = "trunkline"


class Provider(LoopbackServer):
    def __init__(self):
        super().__init__(JsonHandler)
        self.issuer = self.origin
        self.config = {"issuer": self.issuer, "audience": AUDIENCE, "jwksUrl": f"{self.issuer}/jwks"}
        self.person = ("alice", ["dev"])
        self.published, self.logins = [], {}
        self.fetches = 0
        # A status and a body to send in place of the keys.
        self.outage = None
        self.rotate()

    def rotate(self, key=None, algorithm="ES256", key_id=None):
        """Publish one more key, and sign with it from now on."""
        self.key, self.algorithm = key or ec.generate_private_key(ec.SECP256R1()), algorithm
        self.key_id = key_id or secrets.token_hex(4)
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(self.key.public_key(), as_dict=True)
        self.published.append({**public, "kid": self.key_id, "use": "sig"})

    def token(self, user="alice", roles=("dev",), lifetime=3600, **claims):
        """Sign a token. A claim that is None is left out."""
        usual = {
            "iss": self.issuer,
            "aud": AUDIENCE,
            "sub": user,
            "roles": roles,
            "jti": secrets.token_hex(4),
        }
        claims = {**usual, "exp": time.time() + lifetime, **claims}
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.api_jws.encode(
            json.dumps(present).encode(), self.key, self.algorithm, {"kid": self.key_id}
        )

    def answer(self, path, fields, headers):
        match path:
            case "/jwks":
                self.fetches += 1
                return self.outage or (200, {"keys": self.published})
            case "/moved":
                return 302, {}, {"Location": f"{self.issuer}/jwks"}
            case "/.well-known/oauth-authorization-server":
                endpoints = {f"{name}_endpoint": f"{self.issuer}/{name}" for name in _ENDPOINTS}
                return 200, {"issuer": self.issuer, **endpoints, **_SUPPORTED}
            case "/registration":
                return 201, {**fields, "client_id": secrets.token_hex(4)}
            case "/authorization":
                self.logins[code := secrets.token_hex()] = fields
                query = urlencode({"code": code, "state": fields["state"], "iss": self.issuer})
                return 302, {}, {"Location": f"{fields['redirect_uri']}?{query}"}
            case "/token":
                login = self.logins[fields["code"]]
                if s256(fields["code_verifier"]) != login["code_challenge"]:
                    return 400, {"error": "invalid_grant"}
                token = self.token(*self.person, aud=login["resource"])
                return 200, {"access_token": token, "token_type": "Bearer", "expires_in": 3600}
        return 404, {}


_ENDPOINTS = ("authorization", "token", "registration")
_SUPPORTED = {
    "response_types_supported": ["code"],
    "grant_types_supported": ["authorization_code"],
    "code_challenge_methods_supported": ["S256"],
    "token_endpoint_auth_methods_supported": ["none"],
    "authorization_response_iss_parameter_supported": True,
}
