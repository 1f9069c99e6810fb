"""The OAuth clients: those that register (RFC 7591), and those whose id is the URL of a document.

Most are public, and PKCE alone binds a code to whoever asked for it. A client that registers for a secret,
or whose document names a key (RFC 7523), has to show that too. Its codes and refresh tokens are then of no
use to a thief.
"""

import hmac
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import jwt
import msgspec

from trunkline.access.identity import InvalidCredential, UnknownKey
from trunkline.access.jwks import signing_keys_in
from trunkline.access.signin.client_documents import ClientDocuments, DocumentUnavailable
from trunkline.access.signin.errors import OAuthRefusal
from trunkline.access.signin.redirects import problem_with
from trunkline.access.signin.seals import Sealed, Seals
from trunkline.access.tokens import audiences_of, verified_claims
from trunkline.config.models import SignInConfig
from trunkline.core.http import HTTPError, Sender
from trunkline.util import clock

_PUBLIC, _BY_KEY, _BY_SECRET = "none", "private_key_jwt", ("client_secret_basic", "client_secret_post")
AUTH_METHODS = (_PUBLIC, *_BY_SECRET, _BY_KEY)
# A registration travels inside its client id, which has to fit in a URL.
MAX_REDIRECT_CHARACTERS = 2000
_MAX_NAME_LENGTH = 80
# A set of keys may hold their certificates.
_MAX_DOCUMENT_BYTES, _MAX_KEY_SET_BYTES = 5 * 1024, 32 * 1024
# Each may have to be tried.
_MAX_KEYS = 16
# A key that is not known may be new, but anyone can send one.
_KEY_SET_SPACING_SECONDS = 10


class _Metadata(msgspec.Struct):
    """What the gateway reads of a client's description of itself."""

    redirect_uris: tuple[str, ...]
    client_name: str | None = None
    client_id: str | None = None
    scope: str | None = None
    token_endpoint_auth_method: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] | None = None
    jwks: dict[str, Any] | None = None
    jwks_uri: str | None = None

    @property
    def auth_methods(self) -> set[str]:
        return {
            self.token_endpoint_auth_method or _PUBLIC,
            *(self.token_endpoint_auth_methods_supported or ()),
        }


class _Registration(Sealed, frozen=True):
    """The id of a registered client."""

    prefix = "tlc_"
    nonce: str
    name: str
    redirect_uris: tuple[str, ...]
    has_secret: bool


class _Secret(Sealed, frozen=True):
    """A registered client's secret. Has no contents: it is bound to the client's id."""

    prefix = "tls_"


class TokenClient(NamedTuple):
    """The client that asks for tokens."""

    id: str
    # Whether it has shown a key of its document.
    by_key: bool = False


class OAuthClientInfo(NamedTuple):
    """A client, as the person who is asked for consent needs to know it."""

    name: str
    redirect_uris: tuple[str, ...]
    # The host of its document. Unlike the name, the client cannot make this up.
    publisher: str | None = None
    # Whether its document says that it always shows a key.
    needs_key: bool = False


class ClientRegistry:
    """Turns a client id into the client. Stores nothing but a few documents in memory."""

    def __init__(self, config: SignInConfig, seals: Seals) -> None:
        self._config = config
        self._seals = seals
        self._documents = ClientDocuments(
            "metadata document", _MAX_DOCUMENT_BYTES, config.private_client_hosts
        )
        self._key_sets = ClientDocuments("set of keys", _MAX_KEY_SET_BYTES, config.private_client_hosts)

    def register(self, body: bytes) -> dict[str, Any]:
        """Return the registration's response, or raise `OAuthRefusal`."""
        metadata = _parse(body, "invalid_client_metadata")
        uris = metadata.redirect_uris
        if not uris or sum(len(uri) + 3 for uri in uris) > MAX_REDIRECT_CHARACTERS:
            text = f"Give redirect_uris, of at most {MAX_REDIRECT_CHARACTERS} characters together."
            raise OAuthRefusal("invalid_redirect_uri", text)
        for uri in uris:
            if problem := problem_with(uri):
                raise OAuthRefusal("invalid_redirect_uri", f"A redirect URI {problem}.")
        name, method = _name_of(metadata), metadata.token_endpoint_auth_method
        has_secret = method in _BY_SECRET
        id = self._seals.seal(_Registration(secrets.token_hex(6), name, uris, has_secret))
        secret = {"client_secret": self._seals.seal(_Secret(), id), "client_secret_expires_at": 0}
        return {
            "client_id": id,
            **(secret if has_secret else {}),
            "client_id_issued_at": int(clock.wall()),
            "client_name": name,
            "redirect_uris": uris,
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method if has_secret else _PUBLIC,
            **({"scope": metadata.scope} if metadata.scope else {}),
        }

    async def find(self, client_id: str, sender: Sender) -> OAuthClientInfo:
        """Raises `OAuthRefusal`."""
        if registration := self._seals.open(_Registration, client_id):
            return OAuthClientInfo(registration.name, registration.redirect_uris)
        if self._has_document(client_id):
            metadata = await self._metadata(client_id, sender)
            publisher, needs_key = urlsplit(client_id).hostname, _PUBLIC not in metadata.auth_methods
            return OAuthClientInfo(_name_of(metadata), metadata.redirect_uris, publisher, needs_key)
        raise OAuthRefusal(
            "invalid_client", "This client is not registered. Remove the gateway from it and add it again."
        )

    async def authenticate(
        self, id: str | None, secret: str | None, assertion: str | None, issuer: str, sender: Sender
    ) -> TokenClient:
        """Check what a client shows at the token endpoint. Raises `OAuthRefusal`."""
        if not (id := id or (assertion and _subject_of(assertion))):
            raise OAuthRefusal("invalid_request", "The form lacks client_id.")
        if (registration := self._seals.open(_Registration, id)) and registration.has_secret:
            if not hmac.compare_digest((secret or "").encode(), self._seals.seal(_Secret(), id).encode()):
                raise OAuthRefusal("invalid_client", "The client's secret is missing or wrong.")
        elif assertion and self._has_document(id):
            with _outage_passes():
                await self._check_assertion(id, assertion, issuer, sender)
            return TokenClient(id, by_key=True)
        return TokenClient(id)

    async def check_without_consent(self, client: TokenClient, sender: Sender) -> None:
        """Ask for the key that a client's document names, where no earlier step has looked it up."""
        if self._has_document(client.id):
            with _outage_passes():
                require_key(client, (await self.find(client.id, sender)).needs_key)

    def _has_document(self, client_id: str) -> bool:
        return self._config.client_documents and client_id.lower().startswith(("https://", "http://"))

    async def _metadata(self, url: str, sender: Sender) -> _Metadata:
        body = await self._documents.get(url, sender)
        try:
            return _document_at(url, body)
        except OAuthRefusal:
            self._documents.forget(url)
            raise

    async def _check_assertion(self, id: str, assertion: str, issuer: str, sender: Sender) -> None:
        metadata = await self._metadata(id, sender)
        url = metadata.jwks_uri

        def claims_by(published: bytes) -> dict[str, Any]:
            return verified_claims(assertion.encode(), signing_keys_in(published)[:_MAX_KEYS], [id])

        try:
            try:
                claims = claims_by(
                    await self._key_sets.get(url, sender) if url else msgspec.json.encode(metadata.jwks)
                )
            except UnknownKey:
                if not url:
                    raise
                claims = claims_by(await self._key_sets.get(url, sender, _KEY_SET_SPACING_SECONDS))
        except (InvalidCredential, ValueError):
            text = "The client_assertion has expired, or is not signed by a key of the client's document."
            raise OAuthRefusal("invalid_client", text) from None
        # With several audiences, another authorization server that got it could pass for the client here.
        audiences = {each.rstrip("/") for each in audiences_of(claims)}
        if claims.get("sub") != id or not audiences or not audiences <= {issuer, f"{issuer}/token"}:
            text = f"The client_assertion must have the client as its sub, and {issuer} as its aud."
            raise OAuthRefusal("invalid_client", text)


def require_key(client: TokenClient, is_needed: bool, user: str = "") -> None:
    if is_needed and not client.by_key:
        raise OAuthRefusal("invalid_client", f"This client must send a client_assertion ({_BY_KEY}).", user)


@contextmanager
def _outage_passes() -> Iterator[None]:
    """`invalid_client` would make a client throw away a refresh token that is still good."""
    try:
        yield
    except DocumentUnavailable as failure:
        raise HTTPError(503, str(failure)) from None


def _subject_of(assertion: str) -> str:
    try:
        return str(jwt.decode(assertion, options={"verify_signature": False}).get("sub", ""))
    except jwt.PyJWTError:
        raise OAuthRefusal("invalid_client", "The client_assertion is no JWT.") from None


def _document_at(url: str, body: bytes) -> _Metadata:
    metadata = _parse(body, "invalid_client")
    methods, has_keys = metadata.auth_methods, metadata.jwks or metadata.jwks_uri
    if metadata.client_id != url:
        problem = "names another client_id"
    elif metadata.client_name is None:
        problem = "must have a client_name"
    elif _PUBLIC not in methods and not (_BY_KEY in methods and has_keys):
        problem = f"must have the token_endpoint_auth_method {_PUBLIC}, or {_BY_KEY} with jwks or jwks_uri"
    else:
        return metadata
    raise OAuthRefusal("invalid_client", f"The client's metadata document {problem}.")


def _parse(body: bytes, error_code: str) -> _Metadata:
    try:
        return msgspec.json.decode(body, type=_Metadata)
    except (msgspec.DecodeError, ValueError, RecursionError):
        text = "The client's metadata must be a JSON object with a list of redirect_uris."
        raise OAuthRefusal(error_code, text) from None


def _name_of(metadata: _Metadata) -> str:
    """Control characters could reverse the consent page's text, or break a line of the log."""
    name = "".join(filter(str.isprintable, metadata.client_name or "")).strip()
    return name[:_MAX_NAME_LENGTH] or "An unnamed client"
