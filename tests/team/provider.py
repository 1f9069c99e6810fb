"""An identity provider on loopback: it publishes signing keys, and signs in whoever `person` names."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE = "trunkline"


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}"
        self.config = {"issuer": self.issuer, "audience": AUDIENCE, "jwksUrl": f"{self.issuer}/jwks"}
        self.person = ("alice", ["dev"])
        self.published, self.logins = [], {}
        self.fetches = 0
        # A status and a body to send in place of the keys.
        self.outage = None
        self.rotate()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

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


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        provider, url = self.server, urlsplit(self.path)
        if url.path == "/jwks":
            provider.fetches += 1
            self._reply(*provider.outage or (200, {"keys": provider.published}))
        elif url.path == "/moved":
            self._reply(302, {}, Location=f"{provider.issuer}/jwks")
        elif url.path == "/.well-known/oauth-authorization-server":
            endpoints = {f"{name}_endpoint": f"{provider.issuer}/{name}" for name in _ENDPOINTS}
            self._reply(200, {"issuer": provider.issuer, **endpoints, **_SUPPORTED})
        elif url.path == "/authorization":
            login, code = dict(parse_qsl(url.query)), secrets.token_hex()
            provider.logins[code] = login
            answer = urlencode({"code": code, "state": login["state"], "iss": provider.issuer})
            self._reply(302, {}, Location=f"{login['redirect_uri']}?{answer}")
        else:
            self._reply(404, {})

    def do_POST(self):
        provider, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/registration":
            return self._reply(201, {**json.loads(body), "client_id": secrets.token_hex(4)})
        form = dict(parse_qsl(body))
        login = provider.logins[form["code"]]
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        if proof.decode().rstrip("=") != login["code_challenge"]:
            return self._reply(400, {"error": "invalid_grant"})
        token = provider.token(*provider.person, aud=login["resource"])
        return self._reply(200, {"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    def _reply(self, status, value, **headers):
        body = json.dumps(value).encode()
        self.send_response(status)
        for name, text in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)


_ENDPOINTS = ("authorization", "token", "registration")
_SUPPORTED = {
    "response_types_supported": ["code"],
    "grant_types_supported": ["authorization_code"],
    "code_challenge_methods_supported": ["S256"],
    "token_endpoint_auth_methods_supported": ["none"],
    "authorization_response_iss_parameter_supported": True,
}
