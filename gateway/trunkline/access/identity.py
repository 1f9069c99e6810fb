"""What checking a credential yields."""

import math
from typing import NamedTuple


class Identity(NamedTuple):
    """The user and roles that a verified credential names."""

    user: str
    roles: tuple[str, ...]
    # In seconds since the epoch.
    expires: float = math.inf


class InvalidCredential(Exception):
    """A credential is not good. The text says why, and quotes nothing that the caller sent."""


class UnknownKey(InvalidCredential):
    """No signing key in hand fits a token, though a newly published one might."""
