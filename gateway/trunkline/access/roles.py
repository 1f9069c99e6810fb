"""From a user's role names to what that user may do."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from trunkline.access.rules import Rules
from trunkline.config.models import Config
from trunkline.config.rates import parse_rate

__all__ = ["EVERYONE", "Principal", "Rules", "is_user_name", "principal_of"]

MAX_USER_LENGTH = 256


@dataclass(frozen=True, slots=True)
class Principal:
    name: str
    # None means unrestricted.
    rules: Rules | None
    admin: bool
    # So many calls in so many seconds. None means unlimited.
    rate: tuple[int, float] | None = None


# The one user of a gateway without `auth`.
EVERYONE = Principal("", None, admin=True)


def is_user_name(name: str) -> bool:
    """Return whether a name is fit to appear in logs and in servers' settings."""
    return 0 < len(name) <= MAX_USER_LENGTH and name.isprintable() and name == name.strip()


def principal_of(user: str, role_names: Iterable[str], config: Config) -> Principal:
    """Join a user's roles. Names that the config does not define grant nothing."""
    roles = [config.roles[name] for name in role_names if name in config.roles]
    allow = frozenset(rule for role in roles for rule in role.allow)
    deny = frozenset(rule for role in roles for rule in role.deny)
    # A role that states no rate lifts none: it may be there only to deny something.
    rates = [parse_rate(role.rate) for role in roles if role.rate]
    return Principal(
        user,
        None if "*" in allow and not deny else _rules(allow, deny, frozenset(config.servers)),
        admin=any(role.admin for role in roles),
        rate=max(rates, key=lambda rate: (rate[0] / rate[1], rate[0]), default=None),
    )


# Users with equal rules share one object, and so one filtered catalog.
_rules = lru_cache(maxsize=1024)(Rules)
