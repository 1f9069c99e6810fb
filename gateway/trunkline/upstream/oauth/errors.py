"""Why there is no token. In each case the request was not sent, or was turned away."""

from trunkline.protocol.errors import NotDelivered, Unsuited


class OAuthFailure(NotDelivered):
    """No token can be had. The text has the cause."""


class TokenOutage(OAuthFailure):
    """The authorization server or the store does not answer. The stored tokens are kept."""

    def __init__(self, cause: str, *, in_store: bool = False) -> None:
        super().__init__(cause)
        self.in_store = in_store


class AuthorizationNeeded(OAuthFailure):
    """Someone has to go through the browser."""

    def __init__(self, cause: str, for_more_scope: bool = False) -> None:
        super().__init__(cause)
        self.for_more_scope = for_more_scope


class AccountNeeded(AuthorizationNeeded, Unsuited):
    """One user has to go through the browser, which says nothing against the server."""
