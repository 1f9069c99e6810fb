"""The OAuth clients: those that register (RFC 7591), and those whose id is the URL of a document.

All are public clients. A secret that anyone can get by registering would prove nothing, and PKCE binds a
code to whoever asked for it.
"""

import asyncio
import secrets
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from trunkline.access.signin.client_documents import fetch_document
from trunkline.access.signin.errors import OAuthRefusal
from trunkline.access.signin.redirects import problem_with
from trunkline.access.signin.seals import Sealed, Seals
from trunkline.config.models import SignInConfig
from trunkline.core.http import Sender
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict

# A registration travels inside its client id, which has to fit in a URL.
MAX_REDIRECT_CHARACTERS = 2000
_MAX_NAME_LENGTH = 80
_DOCUMENT_SECONDS = 300
_MAX_DOCUMENTS = 256
# Looking up a name takes a thread, of which the gateway has few.
_MAX_FETCHES = 6
# So that one stranger with a slow host keeps nobody else from signing in.
_MAX_FETCHES_A_PEER, _MAX_FETCHES_A_SENDER = 4, 2


class _Metadata(msgspec.Struct):
    """What the gateway reads of a client's description of itself."""

    redirect_uris: tuple[str, ...]
    client_name: str | None = None
    client_id: str | None = None
    scope: str | None = None


class _Registration(Sealed, frozen=True):
    """The id of a registered client."""

    prefix = "tlc_"
    nonce: str
    name: str
    redirect_uris: tuple[str, ...]


class OAuthClientInfo(NamedTuple):
    """A client, as the person who is asked for consent needs to know it."""

    name: str
    redirect_uris: tuple[str, ...]
    # The host of its document. Unlike the name, the client cannot make this up.
    publisher: str | None = None


class ClientRegistry:
    """Turns a client id into the client. Stores nothing but a few documents in memory."""

    def __init__(self, config: SignInConfig, seals: Seals) -> None:
        self._config = config
        self._seals = seals
        self._documents: BoundedDict[str, tuple[OAuthClientInfo, float]] = BoundedDict(_MAX_DOCUMENTS)
        # By URL, who began each fetch under way, and the event of its end.
        self._fetches: dict[str, tuple[Sender, asyncio.Event]] = {}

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
        name = _name_of(metadata)
        return {
            "client_id": self._seals.seal(_Registration(secrets.token_hex(6), name, uris)),
            "client_id_issued_at": int(clock.wall()),
            "client_name": name,
            "redirect_uris": uris,
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
            **({"scope": metadata.scope} if metadata.scope else {}),
        }

    async def find(self, client_id: str, sender: Sender) -> OAuthClientInfo:
        """Raises `OAuthRefusal`."""
        if registration := self._seals.open(_Registration, client_id):
            return OAuthClientInfo(registration.name, registration.redirect_uris)
        if self._config.client_documents and "://" in client_id:
            return await self._from_document(client_id, sender)
        raise OAuthRefusal(
            "invalid_client", "This client is not registered. Remove the gateway from it and add it again."
        )

    async def _from_document(self, url: str, sender: Sender) -> OAuthClientInfo:
        if url not in self._documents and (under_way := self._fetches.get(url)):
            await under_way[1].wait()
        senders = [each for each, _ in self._fetches.values()]
        is_busy = (
            url in self._fetches
            or len(senders) >= _MAX_FETCHES
            or sum(each.peer == sender.peer for each in senders) >= _MAX_FETCHES_A_PEER
            or senders.count(sender) >= _MAX_FETCHES_A_SENDER
        )
        if (known := self._documents.get(url)) and (is_busy or clock.wall() < known[1]):
            return known[0]
        if is_busy:
            raise OAuthRefusal("temporarily_unavailable", "Too many clients are being looked up. Try again.")
        self._fetches[url] = sender, asyncio.Event()
        try:
            metadata = _parse(await fetch_document(url, self._config.private_client_hosts), "invalid_client")
        finally:
            self._fetches.pop(url)[1].set()
        if metadata.client_id != url:
            raise OAuthRefusal("invalid_client", "The client's metadata document names another client_id.")
        if metadata.client_name is None:
            raise OAuthRefusal("invalid_client", "The client's metadata document must have a client_name.")
        client = OAuthClientInfo(_name_of(metadata), metadata.redirect_uris, urlsplit(url).hostname)
        self._documents[url] = client, clock.wall() + _DOCUMENT_SECONDS
        return client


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
