"""The one place that decides whether a set of roles may use a tool, a prompt or a resource."""

import glob
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from trunkline.access.uri_variants import could_name_anything, plain, readings, without_query
from trunkline.util.bounded import BoundedDict

# Longer than any URL that web servers take. It bounds the work of one decision.
MAX_NAME_LENGTH = 8192
# Verdicts are remembered for names up to this long, and for this many of them.
_SHORT = 512
_REMEMBERED = 8192


class _Glob(NamedTuple):
    """A rule, split so that a name cannot pose as part of a server's name, nor the reverse."""

    # Over server names.
    server: str
    # Over the server's own names. None for a rule without `__`, such as `git*`, which spans both parts.
    name: str | None
    text: str

    @classmethod
    def parse(cls, text: str, servers: Iterable[str]) -> "_Glob":
        named = max((server for server in servers if text.startswith(f"{server}__")), key=len, default=None)
        if named is not None:
            return cls(glob.escape(named), text[len(named) + 2 :], text)
        server, separator, name = text.partition("__")
        return cls(server, name if separator else None, text)

    def matches(self, server: str, name: str) -> bool:
        if self.name is None:
            return fnmatchcase(f"{server}__{name}", self.text)
        return fnmatchcase(server, self.server) and fnmatchcase(name, self.name)

    def touches(self, server: str) -> bool:
        """Return whether any name of this server could match."""
        if self.name is None:
            head, star, _ = self.text.partition("*")
            return bool(star) and fnmatchcase(f"{server}__", f"{head}*")
        return fnmatchcase(server, self.server)

    def covers(self, server: str) -> bool:
        """Return whether every name of this server matches."""
        return self.text.endswith("*") and self.matches(server, "")


def names_tool(rule: str, servers: Iterable[str], server: str, original: str, exposed: str) -> bool:
    """Tell whether a role's restriction names a tool, by its original name or its exposed one."""
    return _Glob.parse(rule, servers).matches(server, original) or fnmatchcase(exposed, rule)


class Rules:
    """The `allow` and `deny` globs of some roles, or of a toolset.

    Deny by default, and any deny wins. Compared by identity: users with equal rules share one.
    """

    def __init__(self, allow: Iterable[str], deny: Iterable[str], servers: Iterable[str]) -> None:
        self._servers = list(servers)
        self._allow = [_Glob.parse(text, self._servers) for text in allow]
        self._deny = [_Glob.parse(text, self._servers) for text in deny]
        self._verdicts: BoundedDict[tuple[str, str, str], bool] = BoundedDict(_REMEMBERED)

    def allows(self, server: str, original: str, exposed: str) -> bool:
        """Decide about a tool name, a prompt name, a URI or a URI template."""
        verdict = self._verdicts.get((server, original, exposed))
        if verdict is None:
            verdict = self._decide(server, original, exposed)
            if len(original) <= _SHORT:
                self._verdicts[server, original, exposed] = verdict
        return verdict

    def reaches(self, server: str) -> bool:
        """Return whether anything of this server could be allowed."""
        return any(rule.touches(server) for rule in self._allow) and not any(
            rule.covers(server) for rule in self._deny
        )

    def _decide(self, server: str, original: str, exposed: str) -> bool:
        if len(original) > MAX_NAME_LENGTH or could_name_anything(original):
            return self._opens_all_of(server)
        return self._allowed(server, original) and not self._denied(server, original, exposed)

    def _opens_all_of(self, server: str) -> bool:
        return any(rule.covers(server) for rule in self._allow) and not any(
            # A deny that names no server is about an exposed name, which could be any server's.
            rule.touches(server) or not any(map(rule.touches, self._servers))
            for rule in self._deny
        )

    def _allowed(self, server: str, name: str) -> bool:
        # `secret.key#.md` is not one of `*.md`, so a rule without a query must also match without it.
        return any(
            rule.matches(server, name)
            and (without_query(rule.text) != rule.text or rule.matches(server, without_query(name)))
            for rule in self._allow
        )

    def _denied(self, server: str, original: str, exposed: str) -> bool:
        if not self._deny:
            return False
        own = readings(original)
        heads = [f"{server}__", *([exposed.removesuffix(original)] if exposed.endswith(original) else [])]
        whole = {plain(head) + name for head in heads for name in own} | readings(exposed)
        for rule in self._deny:
            if rule.matches(server, original) or fnmatchcase(exposed, rule.text):
                return True
            if _any_match(whole, rule.text):
                return True
            if rule.name is not None and rule.touches(server) and _any_match(own, rule.name):
                return True
        return False


def _any_match(names: set[str], pattern: str) -> bool:
    pattern = plain(pattern)
    return any(fnmatchcase(name, pattern) for name in names)
