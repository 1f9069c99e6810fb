"""What checking a credential yields."""

import math
from typing import NamedTuple


class Identity(NamedTuple):
    """The user and roles that a verified credential names."""

    user: str
    roles: tuple[str, ...]
    # In seconds since the epoch.
    expires: float = math.inf
    # When a provider's token was issued. One that does not say counts as older than any revocation.
    issued: float = 0
    # The URL of the endpoint, or of the whole gateway, for which the gateway has issued a token.
    resource: str | None = None
    # What the audit trail calls the credential.
    id: str = ""


class InvalidCredential(Exception):
    """A credential is not good. The text says why, and quotes nothing that the caller sent."""


class CheckNeeded(InvalidCredential):
    """Only the store and the provider can tell whether a credential is still good."""


class UnknownKey(InvalidCredential):
    """No signing key in hand fits a token, though a newly published one might."""
