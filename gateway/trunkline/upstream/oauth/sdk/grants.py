"""The grants that need no browser, and the ways in which a client proves who it is."""

import secrets
import time
from collections.abc import Awaitable, Callable, Mapping

from mcp.client.oauth import (
    AssertionProvider,
    Grant,
    GrantContext,
    OAuthError,
    OAuthSteps,
    RegisteredClient,
    ServerSettings,
    StepContext,
    client_credentials,
    jwt_bearer,
)

from trunkline.config.models import OAuthConfig
from trunkline.upstream.oauth.sdk.http import new_http_client

_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"
_ASSERTION_SECONDS = 300
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}

# Gives the token that is to be exchanged.
SubjectToken = Callable[[], Awaitable[str]]


def grant_for(oauth: OAuthConfig, subject: SubjectToken) -> Grant | None:
    """Return None for the grant that goes through a browser."""

    async def as_it_is(context: GrantContext) -> str:
        return await subject()

    async def exchange(context: GrantContext) -> Mapping[str, str]:
        audience = {"audience": oauth.audience} if oauth.audience else {}
        return {**_exchange_of(await subject(), "access_token"), **audience}

    async def on_behalf_of(context: GrantContext) -> Mapping[str, str]:
        return {**await jwt_bearer(as_it_is)(context), "requested_token_use": "on_behalf_of"}

    async def identity_assertion(context: GrantContext) -> str:
        """Have the identity provider vouch for the user towards the server's authorization server."""
        provider, steps = oauth.identity_provider, OAuthSteps()
        assert provider is not None
        client = RegisteredClient(
            issuer=provider.issuer, client_id=provider.client_id, client_secret=provider.client_secret
        )
        settings = ServerSettings(client=client, issuer=provider.issuer, resource=context.resource)
        step = StepContext(
            server_url=context.server_url, settings=settings, http_client_factory=new_http_client
        )
        params = _exchange_of(await subject(), "id_token")
        params |= {"requested_token_type": f"{_TOKEN_TYPE}id-jag", "audience": context.issuer}
        issued = await steps.request_tokens(
            step, await steps.discover(step), client, context.scopes, **params
        )
        return issued.access_token

    grants: dict[str, Grant] = {
        "client-credentials": client_credentials,
        "jwt-bearer": jwt_bearer(as_it_is),
        "token-exchange": exchange,
        "on-behalf-of": on_behalf_of,
        "enterprise": jwt_bearer(identity_assertion),
    }
    return grants.get(oauth.grant)


def _exchange_of(token: str, kind: str) -> dict[str, str]:
    return {"grant_type": _EXCHANGE, "subject_token": token, "subject_token_type": _TOKEN_TYPE + kind}


def signer_for(oauth: OAuthConfig, client_id: str) -> AssertionProvider | None:
    """Return what signs the client's assertions (`private_key_jwt`), if it has a key."""
    if not oauth.private_key:
        return None
    import jwt
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        # The operator's own key needs no proof, which takes a tenth of a second for RSA.
        key = load_pem_private_key(oauth.private_key.encode(), None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _CURVES:
        algorithm = _CURVES[key.curve.name]
    elif isinstance(key, rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey):
        algorithm = "RS256" if isinstance(key, rsa.RSAPrivateKey) else "EdDSA"
    else:
        raise OAuthError(
            "`oauth.privateKey` is not an RSA, EC or Ed25519 key in PEM form without a password. "
            'Give it as in "${file:key.pem}"'
        )

    async def sign(audience: str) -> str:
        now = int(time.time())
        claims = {"iss": client_id, "sub": client_id, "aud": audience, "jti": secrets.token_hex(16)}
        times = {"iat": now, "exp": now + _ASSERTION_SECONDS}
        return jwt.encode(claims | times, key, algorithm, {"kid": oauth.key_id} if oauth.key_id else None)

    return sign
