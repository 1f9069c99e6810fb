"""A client's rules, read from its files, and its denials in the terms of Trunkline's config."""

from fnmatch import fnmatchcase
from pathlib import Path

from trunkline.config.clients.formats import ClientFormat
from trunkline.config.clients.readers.base import RuleReader
from trunkline.config.clients.readers.claude import ClaudeReader
from trunkline.config.clients.readers.codex import CodexReader
from trunkline.config.clients.readers.editors import CursorReader, VsCodeReader, WindsurfReader, ZedReader
from trunkline.config.clients.readers.gemini import GeminiReader
from trunkline.config.clients.readers.opencode import OpenCodeReader
from trunkline.config.clients.rules import Rule, ToolNames
from trunkline.config.clients.source import Source
from trunkline.config.documents import Document
from trunkline.config.places import user_files

_READERS: dict[str, type[RuleReader]] = {
    "claude-code": ClaudeReader,
    "codex": CodexReader,
    "cursor": CursorReader,
    "gemini": GeminiReader,
    "opencode": OpenCodeReader,
    "vscode": VsCodeReader,
    "windsurf": WindsurfReader,
    "zed": ZedReader,
}


def reader_for(client: ClientFormat, own_file: Path, user_file: Path | None = None) -> RuleReader:
    user_file = user_file or next(iter(user_files(client)), own_file)
    return _READERS.get(client.name, RuleReader)(own_file, user_file)


def read_rules(source: Source, *, every_project: bool = False) -> RuleReader:
    """Return the rules that hold for the servers in a client's file."""
    reader = reader_for(source.client, source.path)
    is_in_use = source.project or source.path.resolve() in [f.resolve() for f in user_files(source.client)]
    if is_in_use or source.client.name == "claude-code":
        reader.read([source.project] if source.project else None if every_project else [], source.document)
    else:
        # A copy carries its rules with it.
        reader.read_only(source.document)
    return reader


def why_off(reader: RuleReader, name: str, rules: list[Rule]) -> str | None:
    """Return why the client itself would not start a server, or would offer none of its tools."""
    if reader.allowed and not {name, "*"} & set(reader.allowed[0]):
        return f"{reader.allowed[1]} does not list it among the allowed servers"
    denial = denial_of_all(ToolNames(reader.naming, name), rules)
    return denial.explain() if denial else None


def denial_of_all(names: ToolNames, rules: list[Rule]) -> Rule | None:
    """Return the rule that leaves a server no tool, if there is one."""
    only, _, denial = _filters(names, rules)
    return denial if only == [] else None


def with_denials(reader: RuleReader, name: str, entry: Document, rules: list[Rule]) -> Document:
    """Return a translated entry with what `rules` deny written into it."""
    if why_off(reader, name, rules):
        return entry | {"disabled": True}
    only, hidden, _ = _filters(ToolNames(reader.naming, name), rules)
    if only:
        entry = {"include": only} | entry
    return entry | {"exclude": list(dict.fromkeys([*entry.get("exclude", ()), *hidden]))} if hidden else entry


def _filters(names: ToolNames, rules: list[Rule]) -> tuple[list[str] | None, list[str], Rule | None]:
    """Return the globs to include and to exclude, and the last rule that denied every tool."""
    only: list[str] | None = None
    hidden: list[str] = []
    denial = None
    general = (rule for rule in rules if not rule.scope and rule.verdict in ("allow", "ask", "deny"))
    for rule in sorted(general, key=lambda rule: (rule.final, rule.rank)):
        # A permission for everything is a default, and is not taken to lift a denial.
        for glob in rule.globs(names) if rule.text != "*" or rule.verdict == "deny" else ():
            if glob == "*":
                only, hidden, denial = [] if rule.verdict == "deny" else None, [], rule
            elif rule.verdict == "deny":
                hidden.append(glob)
            else:
                hidden = [other for other in hidden if not fnmatchcase(other, glob)]
                only = None if only is None else [*only, glob]
    return only, hidden, denial
