"""Keys that Trunkline does not know: harmless, unless one was meant to restrict something."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from trunkline.config.errors import ConfigError

RESTRICTING = frozenset({
    "allow", "audience", "audit", "auth", "defaults", "deny", "disabled", "disabledTools", "disabled_tools",
    "enabled", "enabled_tools", "exclude", "excludeTools", "include", "includeTools", "issuer", "limits",
    "rate", "roles", "sandbox", "scope", "scopes", "tls", "toolsets",
})  # fmt: skip
# Clients' own keys that happen to look like one of those.
_LOOKALIKES = frozenset({"audio", "oauth", "rules", "scopes"})
_REMARKS = frozenset(
    {
        "comment",
        "comments",
        "description",
        "email",
        "id",
        "label",
        "name",
        "note",
        "notes",
        "owner",
        "remark",
        "remarks",
        "title",
    }
)

# Whoever writes one of these, misspelt or in the wrong place, expects it to hold.
_GUARDS = ("arguments", "confirm", "pin", "plugins", "readOnly", "redact")
# A key with one of these among its words sets out to restrict something.
_RESTRICTING_WORD = re.compile(
    r"(dis)?allow(ed|list)?|(white|black|block|deny)list(ed)?|den(y|ied)|block(ed)?|ban(ned)?|forbid(den)?"
    r"|restrict(ed|ions?)?|(in|ex)cluded?|disabled?|hid(e|den)|(read)?only|confirm(ation)?|approval"
    r"|sandbox(ed)?|pin(ned)?|redact(ed|ion)?|rate(limit)?|limits?|max|quota|expir(es?|y|ation)"
    r"|roles?|users|groups|permissions?|polic(y|ies)|acl|audit"
)
# Keys with such a word that clients write, for things that stay the client's own business.
_CLIENTS_OWN = frozenset({
    "allowMCPServers", "alwaysAllow", "approval_policy", "default_tools_approval_mode", "maxSessionTurns",
    "sandboxEnabled",
})  # fmt: skip


def is_remark(key: str) -> bool:
    """Return whether a key is only there for people to read."""
    return key.startswith(("$", "//", "_", "#", "x-")) or key.lower() in _REMARKS


def unknown_keys(
    where: str, written: Iterable[str], known: Collection[str], vital: Collection[str]
) -> list[str]:
    """Return the keys that are not known, and refuse any that is a near miss of a vital one."""
    unknown = [key for key in written if key not in known and not key.startswith(("$", "//"))]
    for key in unknown:
        if key not in _LOOKALIKES and (meant := _nearest(key, sorted(vital))):
            raise ConfigError(
                f'{where}{key}: unknown key, too close to "{meant}" to be ignored safely. '
                f'Write "{meant}", or remove it.'
            )
    return unknown


def unenforced_key(key: str, known: Iterable[str]) -> ConfigError:
    """Return the error for an unknown key in a section whose keys all bound or guard something."""
    return ConfigError(
        f"{key}: unknown key, which this Trunkline would not enforce. "
        f"Remove it, or write one of: {', '.join(sorted(known))}."
    )


def refuse_restrictions(where: str, written: Mapping[str, Any], unknown: Iterable[str], remedy: str) -> None:
    """Refuse any of the unknown keys that looks meant to restrict something."""
    for key in unknown:
        if key in _CLIENTS_OWN or is_remark(key):
            continue
        if key in _GUARDS and not written[key]:
            continue
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)
        if (
            key in _GUARDS
            or any(_RESTRICTING_WORD.fullmatch(word.lower()) for word in words)
            or _nearest(key, [guard for guard in _GUARDS if len(guard) > 3])
        ):
            raise ConfigError(
                f"{where}{key}: looks like a restriction, and this Trunkline would not enforce it. {remedy}"
            )


def _nearest(written: str, keys: list[str]) -> str | None:
    for slips, shortest in ((0, 0), (1, 0), (2, 7)):
        for key in keys:
            if len(key) >= shortest and _within(_letters(written), _letters(key), slips):
                return key
    return None


def _letters(key: str) -> str:
    return "".join(filter(str.isalnum, key.lower()))


def _within(one: str, other: str, slips: int) -> bool:
    """Whether so many added, dropped, changed or swapped letters turn one word into the other."""
    if abs(len(one) - len(other)) > slips:
        return False
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    if one == other or not slips:
        return one == other
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[1::-1]:
        rests.append((one[2:], other[2:]))
    return any(_within(*rest, slips - 1) for rest in rests)
