"""The endpoints that a client calls itself: metadata, registration, tokens and their revocation."""

import base64
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_plus

from trunkline.access.challenges import own_resource
from trunkline.access.signin import enterprise
from trunkline.access.signin.errors import OAuthRefusal
from trunkline.access.signin.grants import token_response
from trunkline.access.signin.service import SignIn
from trunkline.core.http import Response, Sender
from trunkline.front.http.web.pages import json_response
from trunkline.front.http.web.request import WebRequest


class OAuthEndpoints:
    """Reads each request, and leaves the decisions to `SignIn`."""

    def __init__(self, sign_in: SignIn) -> None:
        self._sign_in = sign_in

    async def metadata(self, request: WebRequest) -> Response:
        issuer, sign_in = request.base_url, self._sign_in
        document: dict[str, Any] = {
            "issuer": issuer,
            "authorization_endpoint": f"{issuer}/authorize",
            "token_endpoint": f"{issuer}/token",
            "registration_endpoint": f"{issuer}/register",
            "revocation_endpoint": f"{issuer}/revoke",
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none"],
            "revocation_endpoint_auth_methods_supported": ["none"],
            "authorization_response_iss_parameter_supported": True,
            "client_id_metadata_document_supported": sign_in.config.client_documents,
        }
        if sign_in.enterprise:
            document["grant_types_supported"].append(enterprise.GRANT_TYPE)
            document["authorization_grant_profiles_supported"] = [enterprise.PROFILE]
        return json_response(200, document)

    async def register(self, request: WebRequest) -> Response:
        return json_response(201, self._sign_in.clients.register(request.body))

    def sender_of(self, request: WebRequest) -> Sender:
        """A genuine code or refresh token is counted by itself, so a flood from its address stops nothing."""
        fields = request.fields()
        token = fields.get("refresh_token") or fields.get("code", "")
        return Sender(token, token) if self._sign_in.grants.is_genuine(token) else request.sender

    async def token(self, request: WebRequest) -> Response:
        fields, grants = request.fields(), self._sign_in.grants

        def required(name: str) -> str:
            if name not in fields:
                raise OAuthRefusal("invalid_request", f"The form lacks {name}.")
            return fields[name]

        kind, resource = required("grant_type"), None
        client = _basic_user(request.headers.get(b"authorization", b"")) or fields.get("client_id")
        if "resource" in fields and not (resource := own_resource(fields["resource"], request.base_url)):
            raise OAuthRefusal("invalid_target", "The resource is not an endpoint of this gateway.")
        if kind == "authorization_code":
            code, verifier, uri = required("code"), required("code_verifier"), fields.get("redirect_uri")
            tokens = await grants.redeem(code, client or required("client_id"), uri, verifier, resource)
        elif kind == "refresh_token":
            tokens = await grants.refresh(
                required("refresh_token"), client or required("client_id"), resource
            )
        elif kind == enterprise.GRANT_TYPE and self._sign_in.enterprise:
            client = client or required("client_id")
            token = await self._sign_in.enterprise.redeem(
                required("assertion"), client, resource, request.base_url
            )
            self._sign_in.audit(token.user, "signIn", f"{client}, by an enterprise grant", "ok")
            tokens = token_response(self._sign_in.realm.seals, token) | {"resource": token.resource}
        else:
            raise OAuthRefusal("unsupported_grant_type", "The gateway's metadata lists its grant types.")
        return json_response(200, tokens)

    async def revoke(self, request: WebRequest) -> Response:
        # A 200 would tell the client that it is signed out.
        if not (token := request.fields().get("token")):
            raise OAuthRefusal("invalid_request", "The form lacks token.")
        if user := await self._sign_in.grants.revoke(token):
            self._sign_in.audit(user, "signOut", "A client", "ok")
        return json_response(200, {})


def _basic_user(authorization: bytes) -> str | None:
    """Some clients name themselves in this header even without a secret."""
    if authorization[:6].lower() == b"basic ":
        with suppress(ValueError):
            return unquote_plus(base64.b64decode(authorization[6:]).decode().partition(":")[0])
    return None
