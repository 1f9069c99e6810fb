"""From what the provider says of someone to whether they may come in, under which name, in which groups."""

from trunkline.access.identity import InvalidCredential
from trunkline.access.signin.errors import UserRefused
from trunkline.access.signin.provider import Claims
from trunkline.access.tokens import claim_of, is_unverified, roles_in, user_in
from trunkline.config.models import SignInConfig
from trunkline.config.sign_in import allowed_values


def subject_of(claims: Claims) -> str:
    """Return the provider's own id for someone, which is never given to anyone else."""
    return str(claims.get(_id_claim(claims)))


def _id_claim(claims: Claims) -> str:
    # Entra's `sub` differs for each application.
    return "oid" if "oid" in claims and "tid" in claims else "sub"


def name_of(claims: Claims, config: SignInConfig) -> str:
    claim = config.user_claim or _id_claim(claims)
    try:
        return user_in(claims, claim)
    except InvalidCredential:
        raise UserRefused(f"The identity provider gives no usable, verified {claim} for you.") from None


def groups_of(claims: Claims, config: SignInConfig, user: str) -> tuple[str, ...]:
    """Raises `UserRefused` unless the claims satisfy `require`."""
    for name, wanted in config.require.items():
        value = claim_of(claims, name)
        if (
            value is None
            or is_unverified(claims, name)
            or set(allowed_values(wanted)).isdisjoint(allowed_values(value))
        ):
            raise UserRefused(f"Your account does not have the {name} that this gateway requires.", user)
    elsewhere = claims.get("_claim_names")
    if isinstance(elsewhere, dict) and config.roles_claim in elsewhere:
        # Going on without them would drop a role that only denies.
        raise UserRefused(
            "You are in more groups than the identity provider lists. An administrator can use app roles.",
            user,
        )
    return roles_in(claims, config.roles_claim)
