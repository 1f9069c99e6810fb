"""Works out which rules to add so that a server's tools are treated the same under other names.

The old rule stays, since it still holds for a project's own server of that name, and its twin goes right
beside it. The result is then checked on sample names, one for each way in which a rule could match.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from trunkline.config.clients.rules import ANY_TOOL, Rule, ToolNames, deciding, is_wild, scopes

# A twin comes right after its original, which matters where the last rule wins.
_JUST_AFTER = 1e-6


@dataclass(frozen=True)
class Twin:
    """A rule to add beside `original`, for the full name or glob `name` on the entry `entry`."""

    original: Rule
    entry: str
    name: str
    # The same without what the client puts in front.
    listed: str


@dataclass
class Translation:
    """The rules to add, and those whose meaning would change all the same."""

    twins: list[Twin] = field(default_factory=list)
    changed: list[Rule] = field(default_factory=list)


def translate_rules(
    rules: Sequence[Rule],
    old: ToolNames,
    new: ToolNames,
    tools: Collection[str] = (),
    *,
    other_prefixes: Iterable[str] = (),
) -> Translation:
    """Return the twins that one server's rules need when its tools go from the `old` names to the `new`.

    `tools` are the server's real ones, if they are known. `other_prefixes` are those of the other servers,
    or on the way out of the gateway the names of the other entries.
    """
    # A wildcard for the prefix `a` would also take in the server `a__b`, and in some clients `a_b`.
    if new.is_behind_gateway:
        is_alone = bool(new.prefix) and not any(
            not each or f"{each}__".startswith(f"{new.prefix}__") for each in other_prefixes
        )
    else:
        is_alone = not any(ToolNames(new.naming, each).start.startswith(new.start) for each in other_prefixes)
    result = Translation()
    for scope in scopes(rules):
        named = {glob for rule in scope for glob in rule.globs(old) if not is_wild(glob)}
        samples = {ANY_TOOL, *tools, *(tool for rule in scope for tool in rule.samples(old))}
        samples |= {tool for rule in scope for tool in rule.samples(new)}
        added: list[Rule] = []
        for rule in scope:
            # The gateway itself hides what is denied for good.
            if rule.keys is None or (rule.final and new.is_behind_gateway) or is_read_only(rule):
                continue
            missed = sorted(t for t in samples if rule.matches(old, t) and not rule.matches(new, t))
            globs = (
                [g for g in rule.globs(old) if is_wild(g)] if missed and rule.wildcards and is_alone else []
            )
            own = [_twin(rule, new, glob) for glob in globs]
            own += [
                _twin(rule, new, tool)
                for tool in missed
                if (tool in named or tool in tools) and not any(_as_rule(t).matches(new, tool) for t in own)
            ]
            for twin in own:
                if not any(_is_written(twin, other) for other in (*scope, *added)):
                    result.twins.append(twin)
                    added.append(_as_rule(twin))
        for tool in sorted(samples):
            before, after = deciding(scope, old, tool), deciding([*scope, *added], new, tool)
            changed = _changed(before, after, new)
            if changed and new.is_behind_gateway and _gateway_upholds(changed, rules, old, tool):
                changed = None
            changed = changed or _needing_own_entry(scope, old, tool) or _tied(scope, before, old, new, tool)
            if changed and changed not in result.changed:
                result.changed.append(changed)
    return result


def is_read_only(rule: Rule) -> bool:
    return not os.access(rule.file, os.W_OK)


def _twin(rule: Rule, new: ToolNames, glob: str) -> Twin:
    name = new.start + glob if is_wild(glob) else new.full(new.listed(glob))
    return Twin(rule, new.entry, name, name.removeprefix(new.full("")))


def _as_rule(twin: Twin) -> Rule:
    return replace(
        twin.original, glob=twin.name, servers=None, tool=None, rank=twin.original.rank + _JUST_AFTER
    )


def _is_written(twin: Twin, other: Rule) -> bool:
    rule = twin.original
    in_its_place = (other.file, other.keys) == (rule.file, rule.keys)
    return other.glob == twin.name and (
        in_its_place or (other.verdict, other.rank) == (rule.verdict, rule.rank)
    )


def _changed(before: Rule | None, after: Rule | None, new: ToolNames) -> Rule | None:
    """Return the rule to blame if a tool gets another verdict under its new name."""
    if (before and before.verdict) == (after and after.verdict):
        return None
    # Whoever wrote a rule for the new name meant it, unless it loosens one that is still there.
    is_meant = after and (after.verdict == "hook" or after.glob.startswith(new.start))
    if after and is_meant and (before is None or before.verdict == "allow" or after.verdict == "deny"):
        return None
    return after if before is None or (after and before.matches(new, ANY_TOOL)) else before


def _needing_own_entry(scope: list[Rule], old: ToolNames, tool: str) -> Rule | None:
    """Return a rule that works only while the server has an entry of its own in the client."""
    return next(
        (rule for rule in scope if rule.verdict in ("use", "override") and rule.matches(old, tool)), None
    )


def _tied(scope: list[Rule], rule: Rule | None, old: ToolNames, new: ToolNames, tool: str) -> Rule | None:
    """Return a rule that only the order of the policy files decides, since a twin would not keep that."""
    if rule is None:
        return None
    equals = [other for other in scope if other.rank == rule.rank and other.matches(old, tool)]
    disagree = len({other.verdict for other in equals} & {"allow", "ask", "deny"}) > 1
    if disagree and not all(other.matches(new, tool) for other in equals):
        return replace(rule, verdict="use", text="has rules of one priority that disagree about it")
    return None


def _gateway_upholds(rule: Rule, rules: Sequence[Rule], old: ToolNames, tool: str) -> bool:
    """The gateway hides a tool whose denial would lapse. That is exact unless something lifts the denial."""
    if rule.verdict != "deny" or rule.scope or not rule.matches(old, tool):
        return False
    return rule.final or not any(
        other.verdict in ("allow", "ask")
        and (other.project, other.scope) != (rule.project, rule.scope)
        and (other.scope or other.project)
        and other.matches(old, tool)
        for other in rules
    )
