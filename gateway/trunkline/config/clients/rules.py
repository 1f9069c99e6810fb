"""A client's rules, and what becomes of them when a tool changes its name.

A client knows a tool by a name that it builds from the server's name and the tool's own. Behind the gateway
the server is the gateway's entry, so every tool has a new name, and a rule that was written for the old one
stops matching without a word. Everything here compares the two: `install` adds a rule for the new name
beside the old one, or leaves the server where it is, and the running gateway hides a tool whose restriction
it sees lapse.

Rules compete within a scope, where the highest rank wins. A project, an agent, a hook and a condition on the
arguments each make a scope of their own, so two tools with the same verdict in every scope are treated alike.
"""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import product
from typing import Literal

from msgspec import Struct

from trunkline.protocol.names import expose_name

# "hook" runs something for a call. "use" depends on the server's own entry, which "override" sets aside.
Verdict = Literal["allow", "ask", "deny", "hook", "use", "override"]
_STRICTNESS = {"ask": 1, "hook": 1, "deny": 2}
_DEEDS = {"allow": "allows", "ask": "asks about", "deny": "denies", "hook": "has a hook for"}
# The gateway's own tools that run others, under `discovery`.
_RUNNERS = ("call_tool", "call_read_tool", "run_code")
# A tool that no rule names.
ANY_TOOL = "x"
# A pattern with more words than this is tried on its first words, and on the real tools once they are known.
_MOST_WORDS = 24


@lru_cache(maxsize=4096)
def _replace(foreign: str, name: str) -> str:
    return re.sub(foreign, "_", name)


class Naming(Struct, frozen=True):
    """How a client builds a tool's full name."""

    start: str = ""
    separator: str = "_"
    # The characters that it replaces with an underscore.
    foreign: str = r"[^A-Za-z0-9_-]"
    # Gemini CLI cuts the middle out of a name that is longer than this.
    elides_above: int | None = None

    def plain(self, name: str) -> str:
        return _replace(self.foreign, name)


class ToolNames(Struct, frozen=True):
    """The names under which a client sees one server's tools, directly or behind the gateway."""

    naming: Naming
    # The name of the entry in the client's file.
    entry: str
    prefix: str = ""
    rename: dict[str, str] = {}
    # The gateway's `maxNameLength`; 0 for a server that the client starts itself.
    limit: int = 0

    @property
    def is_behind_gateway(self) -> bool:
        return self.limit > 0

    @property
    def start(self) -> str:
        """What the full names start with, unless they are shortened."""
        return self.full(f"{self.prefix}__" if self.prefix else "")

    def listed(self, tool: str) -> str:
        return expose_name(self.prefix, self.rename.get(tool, tool), self.limit)

    def full(self, listed: str) -> str:
        naming = self.naming
        return f"{naming.start}{naming.plain(self.entry)}{naming.separator}{naming.plain(listed)}"


class Rule(Struct, frozen=True, kw_only=True):
    """One thing that a client's files say about servers or tools."""

    verdict: Verdict
    file: str
    # As it is written there.
    text: str
    # A rule matches a tool that meets all four: two on its full name, its server's name, and its own.
    glob: str = "*"
    regex: str = ""
    servers: tuple[str, ...] | None = None
    tool: str | None = None
    project: str = ""
    scope: str = ""
    rank: float = 0
    # A denial that no other rule can lift.
    final: bool = False
    # Where in the file it is, if a rule may be added beside it.
    keys: tuple[str, ...] | None = None
    # Whether such a rule may have wildcards.
    wildcards: bool = False

    @property
    def restricts(self) -> bool:
        return self.verdict in _STRICTNESS

    def matches(self, names: ToolNames, tool: str) -> bool:
        if not self._is_for(names):
            return False
        listed = names.listed(tool)
        if self.tool not in (None, listed):
            return False
        name = names.full(listed)
        if len(name) > (names.naming.elides_above or len(name)):
            name = f"{name[:30]}...{name[-30:]}"
        fits = fnmatchcase(name, self.glob) if is_wild(self.glob) else name == self.glob
        return fits and (not self.regex or re.search(self.regex, name) is not None)

    def _is_for(self, names: ToolNames) -> bool:
        return self.servers is None or names.naming.plain(names.entry) in self.servers

    def globs(self, names: ToolNames) -> list[str]:
        """Return globs over a server's own tool names that cover what the rule matches."""
        if not self._is_for(names):
            return []
        return [self.tool] if self.tool else tools_matched(self.glob, names.start)

    def samples(self, names: ToolNames) -> Iterator[str]:
        """Yield names of tools that the rule may match, for a server whose real tools are not known."""
        for glob in self.globs(names):
            yield glob.replace("*", ANY_TOOL).replace("?", ANY_TOOL)
            yield glob.replace("*", "").replace("?", ANY_TOOL) or ANY_TOOL
        words = re.findall(r"[\w-]+", re.sub(r"\\\w", " ", self.regex))[:_MOST_WORDS]
        words = [part for word in words for part in (word.removeprefix(names.start), word.split("__")[-1])]
        words = list(dict.fromkeys(word.lstrip("_") or word for word in words if word))
        yield from map("".join, product(words, ("", ANY_TOOL, *words, *(f"_{word}" for word in words))))

    def explain(self) -> str:
        if self.verdict in _DEEDS:
            return f'{self.file} {_DEEDS[self.verdict]} "{self.text}"'
        return f"{self.file} {self.text}"


class ServerRules(Struct, frozen=True):
    """The rules that a client has for one server behind the gateway."""

    old: ToolNames
    new: ToolNames
    rules: tuple[Rule, ...]

    def lapsed(self, tool: str) -> Rule | None:
        """Return a restriction on a tool's old name that nothing upholds for its new one."""
        if not any(rule.restricts and rule.matches(self.old, tool) for rule in self.rules):
            return None
        for rules in scopes(self.rules):
            rule = deciding(rules, self.old, tool)
            if rule is None or not rule.restricts:
                continue
            if not any(
                other.rank >= rule.rank
                and _STRICTNESS.get(other.verdict, 0) >= _STRICTNESS[rule.verdict]
                and other.matches(self.new, tool)
                for other in rules
            ):
                return rule
        return None

    def reasons(self) -> dict[str, str]:
        """Return the rules that hide tools, as they are written, each with the reason in words."""
        remedy = f', by a name that it no longer has; write the same for "{self.new.start}…" to get it back'
        return {
            rule.text: rule.explain() + remedy * (rule.verdict != "deny")
            for rule in self.rules
            if rule.restricts and any(self.lapsed(tool) is rule for tool in set(rule.samples(self.old)))
        }

    def has_own_rule(self, tool: str) -> bool:
        """Tell whether the client treats a tool by a rule that a tool which runs others would get around."""
        gateway = ToolNames(self.new.naming, self.new.entry)
        return any(
            rule.matches(self.new, tool) and not all(rule.matches(gateway, each) for each in _RUNNERS)
            for rule in self.rules
            if rule.verdict in _DEEDS
        )


def scopes(rules: Iterable[Rule]) -> Iterable[list[Rule]]:
    grouped: dict[tuple[str, str], list[Rule]] = {}
    for rule in rules:
        grouped.setdefault((rule.project, rule.scope), []).append(rule)
    return grouped.values()


def deciding(rules: Iterable[Rule], names: ToolNames, tool: str) -> Rule | None:
    """Return the rule that wins for a tool, among those of one scope."""
    matching = (rule for rule in rules if rule.verdict in _DEEDS and rule.matches(names, tool))
    return max(matching, key=lambda rule: rule.rank, default=None)


def is_wild(glob: str) -> bool:
    return "*" in glob or "?" in glob


def tools_matched(rule: str, start: str) -> list[str]:
    """Return globs over a server's own tool names for a rule over names that begin with `start`."""
    if not is_wild(rule):
        return [rule.removeprefix(start)] if rule.startswith(start) and rule != start else []
    fixed = re.split(r"[*?]", rule, maxsplit=1)[0]
    if not (start.startswith(fixed) or fixed.startswith(start)):
        return []
    globs = {rule}
    for letter in start:
        # A star may take this letter, or take nothing.
        globs |= {glob.lstrip("*") for glob in globs}
        globs = {g if g[0] == "*" else g[1:] for g in globs if g and g[0] in ("*", "?", letter)}
    return sorted(filter(None, globs))
