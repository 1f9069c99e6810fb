"""What the identity provider gave the gateway for a user, which servers' own grants can exchange."""

from msgspec import Struct


class ProviderTokens(Struct, frozen=True):
    """One user's tokens. GitHub gives no ID token, and some providers no refresh token."""

    access_token: str
    id_token: str | None
    refresh_token: str | None
    # In seconds since the epoch. None if the provider named no end.
    expires: float | None

    def __repr__(self) -> str:
        return "ProviderTokens(...)"


class ProviderUnavailable(Exception):
    """The identity provider gave no usable answer. This says nothing about the user."""
