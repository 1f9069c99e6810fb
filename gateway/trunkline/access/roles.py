"""From a user's role names to what that user may do."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from trunkline.access.rules import Rules
from trunkline.config.models import Config, RoleConfig, ToolsetConfig
from trunkline.config.rates import parse_rate
from trunkline.core.caller import Principal

MAX_USER_LENGTH = 256
ADMINS_ONLY = 'This needs a role with "admin": true.'


def is_user_name(name: str) -> bool:
    """Return whether a name is fit to appear in logs and in servers' settings."""
    return 0 < len(name) <= MAX_USER_LENGTH and name.isprintable() and name == name.strip()


def principal_of(user: str, role_names: Iterable[str], config: Config, credential: str = "") -> Principal:
    """Join a user's roles. Names that the config does not define grant nothing."""
    names = tuple(name for name in role_names if name in config.roles)
    roles = [config.roles[name] for name in names]
    allow = frozenset(rule for role in roles for rule in role.allow)
    deny = frozenset(rule for role in roles for rule in role.deny)
    # A role that states no rate lifts none: it may be there only to deny something.
    rates = [parse_rate(role.rate) for role in roles if role.rate]
    return Principal(
        user,
        None if "*" in allow and not deny else _rules(allow, deny, frozenset(config.servers)),
        admin=any(role.admin for role in roles),
        rate=max(rates, key=lambda rate: (rate[0] / rate[1], rate[0]), default=None),
        argument_roles=tuple(name for name in names if config.roles[name].arguments),
        roles=names,
        credential=credential,
    )


def misspelled_rules(config: Config) -> Iterator[str]:
    """Describe each rule that names no server, and so most likely does not do what its author meant."""
    prefixes = [server.prefix for server in config.servers.values()]
    ruled: dict[str, RoleConfig | ToolsetConfig] = {
        f"roles.{name}": each for name, each in config.roles.items()
    }
    ruled |= {f"toolsets.{name}": each for name, each in config.toolsets.items()}
    for where, role in ruled.items():
        # Only a deny is also matched against exposed names, which a server without a prefix chooses freely.
        restricted = [*role.deny, *getattr(role, "arguments", ())]
        denies = [rule for rule in restricted if ":" not in rule and ("__" in rule or all(prefixes))]
        for rules, known in ((role.allow, [*config.servers]), (denies, [*config.servers, *prefixes])):
            for rule in rules:
                if not any(map(Rules([rule], (), known).reaches, known)):
                    yield f'{where}: "{rule}" names no server. Write SERVER__NAME, as in "git__*".'
    # These also match exposed names, and without a prefix those may be anything.
    known = [*config.servers, *prefixes]
    for rule in config.always_list if all(prefixes) else ():
        if not any(map(Rules([rule], (), known).reaches, known)):
            yield f'alwaysList: "{rule}" names no server. Write SERVER__NAME, as in "git__*".'


# Users with equal rules share one object, and so one filtered catalog.
_rules = lru_cache(maxsize=1024)(Rules)
