"""The endpoints that a client calls itself: metadata, registration, tokens and their revocation."""

import base64
from contextlib import suppress
from itertools import chain
from typing import Any
from urllib.parse import unquote_plus

from trunkline.access.challenges import own_resource
from trunkline.access.signin import enterprise
from trunkline.access.signin.clients import AUTH_METHODS, TokenClient
from trunkline.access.signin.errors import OAuthRefusal
from trunkline.access.signin.grants import token_response
from trunkline.access.signin.service import SignIn
from trunkline.access.tokens import ALGORITHMS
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
            "token_endpoint_auth_methods_supported": AUTH_METHODS,
            "token_endpoint_auth_signing_alg_values_supported": [*chain(*ALGORITHMS.values())],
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
        """The grant is looked at first, so that no stranger can have a client's keys fetched and tried."""
        fields, sign_in, resource = request.fields(), self._sign_in, None

        def required(name: str) -> str:
            if name not in fields:
                raise OAuthRefusal("invalid_request", f"The form lacks {name}.")
            return fields[name]

        def genuine(name: str) -> str:
            if not sign_in.grants.is_genuine(required(name)):
                raise OAuthRefusal("invalid_grant", f"The {name} is unknown.")
            return fields[name]

        kind = required("grant_type")
        if "resource" in fields and not (resource := own_resource(fields["resource"], request.base_url)):
            raise OAuthRefusal("invalid_target", "The resource is not an endpoint of this gateway.")
        if kind == "authorization_code":
            verifier, code, uri = required("code_verifier"), genuine("code"), fields.get("redirect_uri")
            tokens = await sign_in.grants.redeem(code, await self._client(request), uri, verifier, resource)
        elif kind == "refresh_token":
            tokens = await sign_in.grants.refresh(genuine(kind), await self._client(request), resource)
        elif kind == enterprise.GRANT_TYPE and sign_in.enterprise:
            claims, client = (
                await sign_in.enterprise.verify(required("assertion")),
                await self._client(request),
            )
            await sign_in.clients.check_without_consent(client, request.sender)
            token = await sign_in.enterprise.redeem(claims, client.id, resource, request.base_url)
            sign_in.audit(token.user, "signIn", f"{client.id}, by an enterprise grant", "ok")
            tokens = token_response(sign_in.realm.seals, token) | {"resource": token.resource}
        else:
            raise OAuthRefusal("unsupported_grant_type", "The gateway's metadata lists its grant types.")
        return json_response(200, tokens)

    async def _client(self, request: WebRequest) -> TokenClient:
        fields, (id, secret) = request.fields(), _basic(request)
        return await self._sign_in.clients.authenticate(
            id or fields.get("client_id"),
            secret or fields.get("client_secret"),
            fields.get("client_assertion"),
            request.base_url,
            request.sender,
        )

    async def revoke(self, request: WebRequest) -> Response:
        # A 200 would tell the client that it is signed out.
        if not (token := request.fields().get("token")):
            raise OAuthRefusal("invalid_request", "The form lacks token.")
        if user := await self._sign_in.grants.revoke(token):
            self._sign_in.audit(user, "signOut", "A client", "ok")
        return json_response(200, {})


def _basic(request: WebRequest) -> tuple[str, str]:
    """Return the id and the secret in the header, where some clients name themselves even without one."""
    authorization = request.headers.get(b"authorization", b"")
    if authorization[:6].lower() == b"basic ":
        with suppress(ValueError):
            id, _, secret = base64.b64decode(authorization[6:]).decode().partition(":")
            return unquote_plus(id), unquote_plus(secret)
    return "", ""
