"""What every identity provider has in common: the gateway is its OAuth client."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import httpx2

from trunkline.access.signin.errors import UserRefused
from trunkline.config.models import SignInConfig
from trunkline.core.provider_tokens import ProviderTokens, ProviderUnavailable
from trunkline.util import clock
from trunkline.util.network import is_protected, system_certificates

Claims = dict[str, Any]

# Some clients give up on the gateway's token endpoint after ten seconds.
TIMEOUT_SECONDS = 4
# A slow provider uses up the refresh token all the same, and only its answer holds the next one.
REFRESH_TIMEOUT_SECONDS = 30
# Any other error, such as an expired client secret, is no verdict on the user.
_REFUSALS = frozenset(
    [
        "access_denied",
        "bad_refresh_token",
        "bad_verification_code",
        "consent_required",
        "interaction_required",
        "invalid_grant",
        "login_required",
    ]
)


class Attempt(NamedTuple):
    """The gateway's own values for one visit to the provider."""

    redirect_uri: str
    state: str
    nonce: str
    verifier: str


class IdentityProvider(ABC):
    """The gateway's OAuth client at the provider where people sign in.

    Methods raise `UserRefused` for the provider's no, and `ProviderUnavailable` for all else.
    """

    def __init__(self, config: SignInConfig, allow_http: bool) -> None:
        self.config = config
        self._allow_http = allow_http
        self._http = httpx2.AsyncClient(
            verify=system_certificates(),
            timeout=httpx2.Timeout(None, connect=TIMEOUT_SECONDS),
            headers={"accept": "application/json"},
        )

    @abstractmethod
    async def authorization_url(self, attempt: Attempt) -> str: ...

    async def is_source_of(self, answer: Mapping[str, str]) -> bool:
        """Tell whether an answer, be it an error, may be this provider's own (RFC 9207)."""
        return True

    @abstractmethod
    async def redeem(
        self, attempt: Attempt, answer: Mapping[str, str]
    ) -> tuple[ProviderTokens, Claims, Claims]:
        """Finish a sign-in. Return the tokens, the claims, and those that only an ID token can renew."""

    @abstractmethod
    async def refresh(self, tokens: ProviderTokens) -> ProviderTokens:
        """Return newer tokens, or the same if they need no refresh."""

    @abstractmethod
    async def current_claims(self, tokens: ProviderTokens, *, new_id_token: bool, kept: Claims) -> Claims:
        """Return what the provider says of a user now."""

    async def close(self) -> None:
        await self._http.aclose()

    def _checked(self, url: str) -> str:
        if not self._allow_http and not is_protected(url):
            raise ProviderUnavailable(
                'The identity provider names an address without HTTPS. Correct that, or set "auth.allowHttp".'
            )
        return url

    async def _send(
        self, method: str, url: str, seconds: float = TIMEOUT_SECONDS, **options: Any
    ) -> httpx2.Response:
        try:
            async with clock.timeout(seconds):
                response = await self._http.request(method, self._checked(url), **options)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            cause = str(error) if isinstance(error, httpx2.ConnectError) else type(error).__name__
            raise ProviderUnavailable(f"The identity provider cannot be reached: {cause}.") from None
        finally:
            # The client serves all users.
            self._http.cookies.clear()
        if response.is_server_error or response.status_code == httpx2.codes.TOO_MANY_REQUESTS:
            raise ProviderUnavailable(f"The identity provider answers HTTP {response.status_code}.")
        return response

    async def _request_tokens(
        self, url: str, form: dict[str, str], *, basic: bool, before: ProviderTokens | None = None
    ) -> ProviderTokens:
        id, secret, auth = self.config.client_id, self.config.client_secret, None
        if secret and basic:
            auth = quote_plus(id), quote_plus(secret)
        else:
            form = form | {"client_id": id} | ({"client_secret": secret} if secret else {})
        seconds = REFRESH_TIMEOUT_SECONDS if before else TIMEOUT_SECONDS
        answer = json_of(await self._send("POST", url, seconds, data=form, auth=auth), dict)
        # GitHub sends its errors with status 200.
        if (error := str(answer.get("error"))) in _REFUSALS:
            raise UserRefused(f"The identity provider refuses the sign-in ({error}).")
        if not isinstance(answer.get("access_token"), str):
            raise ProviderUnavailable(
                f"The identity provider gives no token ({error[:60]!r}). Check the clientId, clientSecret "
                "and scopes of auth.signIn."
            )
        life = str(answer.get("expires_in"))
        return ProviderTokens(
            answer["access_token"],
            _text(answer, "id_token") or (before.id_token if before else None),
            _text(answer, "refresh_token") or (before.refresh_token if before else None),
            clock.wall() + int(life) if life.isdecimal() else None,
        )


def json_of(response: httpx2.Response, kind: type) -> Any:
    try:
        if isinstance(value := response.json(), kind):
            return value
    except ValueError:
        pass
    raise ProviderUnavailable(f"The identity provider answers HTTP {response.status_code} without its JSON.")


def _text(answer: dict[str, Any], name: str) -> str | None:
    return value if isinstance(value := answer.get(name), str) else None
