"""Decides which of a client's servers move, and puts them into Trunkline's config."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trunkline.config.clients.formats import KeyPath
from trunkline.config.clients.permissions import why_off
from trunkline.config.clients.projects import project_of
from trunkline.config.clients.readers.base import RuleReader
from trunkline.config.clients.records import InstallRecord, Moved, all_records
from trunkline.config.clients.rules import Rule, ToolNames
from trunkline.config.clients.source import Source, identify
from trunkline.config.documents import Document, dig, members, texts
from trunkline.config.errors import ConfigError
from trunkline.config.load import build_config
from trunkline.install.approvals import blanket_approval, commonest_approval
from trunkline.install.editing import Draft
from trunkline.install.entry import references_needed
from trunkline.install.moving import Stays, mended_prefix, move, note_search_path
from trunkline.install.plans import Plan
from trunkline.install.protections import why_rule_holds_it
from trunkline.install.replacing import outdated_keys
from trunkline.install.restoring import free_name, place_of
from trunkline.install.rule_translation import translate_rules
from trunkline.protocol.names import mend_name

# What decides which server, account and data an entry reaches.
_IDENTIFYING = ("command", "args", "env", "envFile", "cwd", "url", "headers", "oauth")


@dataclass
class Candidate:
    """A server in the client's file, and what it would become."""

    name: str
    original: Any
    # Set for one of Claude Code's local servers.
    project: str | None = None
    entry: Document = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.project})" if self.project else self.name


def candidates_in(source: Source) -> list[Candidate]:
    projects = members(source.document.get("projects")) if source.client.name == "claude-code" else {}
    return [Candidate(name, original) for name, original in source.entries.items()] + [
        Candidate(name, original, folder)
        for folder, project in projects.items()
        for name, original in members(dig(project, "mcpServers")).items()
    ]


def rules_in(reader: RuleReader, project: str | None) -> list[Rule]:
    """Return the rules for a server of every project, or for one of Claude Code's local servers."""
    if project is None:
        return reader.rules
    folders = {rule.project for rule in reader.rules}
    inside = {folder for folder in folders if not folder or project_of(Path(folder)) == Path(project)}
    return [rule for rule in reader.rules if rule.project in inside and rule.scope != "local"]


class ServerMover:
    """Moves what can move out of one client's file."""

    def __init__(
        self, plan: Plan, record: InstallRecord, reader: RuleReader, config: Draft, limit: int
    ) -> None:
        self._plan, self._record, self._reader = plan, record, reader
        self._config, self._limit = config, limit
        self._source = plan.target.source
        self._moved = dict(record.moved)
        self._behind = build_config(identify(record.config, config.document)).servers
        needed = references_needed(self._behind.values())
        self._carried = {reference.carrier: reference.name for reference in needed}
        self._candidates = candidates_in(self._source)
        self._users_own = _users_servers(self._source, reader) if self._source.project else set()

    def move_all(self, file: Draft, has_entry: bool) -> tuple[InstallRecord, Document]:
        """Return the record, and the key by which the entry approves all tools, if it is to."""
        client, entry_name = self._source.client, self._record.entry
        movable = [
            candidate
            for candidate in self._candidates
            if not (has_entry and candidate.label == entry_name) and self._can_move(candidate)
        ]
        approval = self._approval(movable, has_entry)
        for candidate in movable:
            if candidate.entry.get("disabled") or blanket_approval(client, candidate.original) == approval:
                self._put(candidate, file)
            else:
                reason = (
                    f'its "{client.approval_key}" is not that of the others, and one entry has one for all'
                )
                self._stay(candidate, reason)
        record = replace(self._record, moved=self._moved)
        if approval is None or approval == blanket_approval(client, self._own_entry(has_entry)):
            return record, {}
        return replace(record, trusted=client.approval_key), {str(client.approval_key): approval}

    def _own_entry(self, has_entry: bool) -> Any:
        return self._source.entries[self._record.entry] if has_entry else None

    def _approval(self, movable: list[Candidate], has_entry: bool) -> str | bool | None:
        """Return the blanket approval for the gateway's entry. Only servers that have the same can move."""
        client = self._source.client
        written = blanket_approval(client, self._own_entry(has_entry))
        if written or (has_entry and self._record.trusted):
            return written
        behind = [
            self._moved[name].original if name in self._moved else None
            for name, server in self._behind.items()
            if not server.disabled and not any(self._is_same(name, each) for each in movable)
        ]
        if len({blanket_approval(client, each) for each in behind}) > 1:
            return None
        return commonest_approval(
            client, behind or [c.original for c in movable if not c.entry.get("disabled")]
        )

    def _can_move(self, candidate: Candidate) -> bool:
        try:
            self._examine(candidate)
        except Stays as reason:
            self._stay(candidate, str(reason))
            return False
        return True

    def _stay(self, candidate: Candidate, reason: str) -> None:
        if candidate.label == self._record.entry:
            raise ConfigError(
                f'{self._source.path}: already has a server called "{candidate.name}", which cannot move: '
                f"{reason}. Rename or remove it."
            )
        self._plan.stays[candidate.label] = reason

    def _examine(self, candidate: Candidate) -> None:
        """Fill in what a server becomes, or raise `Stays`."""
        reader, name, project = self._reader, candidate.name, candidate.project
        if reason := reader.locked or self._why_entry_is_refused():
            raise Stays(reason)
        has_namesake = name in self._source.entries or any(
            each == name and not server.only_in_project for each, server in self._behind.items()
        )
        if project and has_namesake:
            raise Stays(f'it takes the place of your own "{name}" in that project')
        if name in self._users_own and name not in self._moved:
            raise Stays(f'it takes the place of your own "{name}" in this project')
        rules = rules_in(reader, project)
        own_project = str(self._source.project or "")
        denials = [rule for rule in rules if rule.final and rule.project in ("", own_project)]
        if self._record.shared:
            # The config is the other clients' too. This client's gateway hides what it denies.
            denials = []
        entry, candidate.remarks = move(
            self._source, reader, denials, name, candidate.original, self._carried
        )
        others = {mend_name(each.name) for each in self._candidates if each.name != name}
        others |= {
            server.prefix for each, server in self._behind.items() if each != name and server.prefix != name
        }
        if "prefix" not in entry:
            entry |= mended_prefix(name, others)
        if project:
            entry["onlyInProject"] = project
        old = ToolNames(reader.naming, name)
        new = ToolNames(
            reader.naming, self._record.entry, entry.get("prefix", name), entry.get("rename", {}), self._limit
        )
        if changed := translate_rules(rules, old, new, other_prefixes=others).changed:
            if Path(file := changed[0].file) in reader.problems:
                raise Stays(f"{file} names it, and cannot be read")
            raise Stays(why_rule_holds_it(changed[0]))
        if name in self._behind and self._record.shared and name not in self._moved:
            self._compare_with_shared(name, entry)
        candidate.entry = entry

    def _compare_with_shared(self, name: str, entry: Document) -> None:
        """Raise `Stays` unless the shared config's server of this name can stand in for the client's."""
        theirs = members(dig(self._config.document, "mcpServers", name))
        if self._behind[name].only_in_project or any(
            theirs.get(key) != entry.get(key) for key in _IDENTIFYING
        ):
            raise Stays(f'the shared config has a different "{name}"; rename one, or remove this one')
        if any(entry.get(key) not in (None, theirs.get(key)) for key in ("include", "exclude", "disabled")):
            raise Stays(
                f'the shared config has the same "{name}", but does not restrict it as this client does'
            )

    def _why_entry_is_refused(self) -> str | None:
        # A list of allowed servers in the file itself is about to get the name.
        if self._reader.allowed and self._reader.allowed[1] == self._source.path:
            return None
        final = [rule for rule in self._reader.rules if rule.final and not rule.project]
        reason = why_off(self._reader, self._record.entry, final)
        return reason and f'{self._source.client.title} would deny the "{self._record.entry}" entry: {reason}'

    def _is_same(self, name: str, candidate: Candidate) -> bool:
        """Tell whether a name in the config stands for the server that the client now has again."""
        if moved := self._moved.get(name):
            return (moved.name, moved.project) == (candidate.name, candidate.project)
        return name == candidate.name and self._behind[name].only_in_project == candidate.project

    def _put(self, candidate: Candidate, file: Draft) -> None:
        servers = members(self._config.document.get("mcpServers"))
        known = [name for name in self._behind if self._is_same(name, candidate)]
        name = known[0] if known else free_name(candidate.name, servers)
        entry, remarks = candidate.entry, _restrictions(candidate.entry) + candidate.remarks
        # A run that was cut short, or a file that was put back, must not undo later edits of the config.
        is_unchanged = (
            name in self._moved
            and self._moved[name].original == candidate.original
            and (entry.get("disabled") or not dig(servers, name, "disabled"))
        )
        is_shared = known and name in self._record.foreign
        if is_shared and name not in self._moved:
            entry = servers[name]
            remarks.append("the shared config has it already")
        elif is_shared:
            entry = _replaced(servers[name], entry)
            remarks.append("it replaces the shared one")
        elif known and not is_unchanged:
            entry = _replaced(servers[name], entry)
            remarks.append(f'it replaces the "{name}" that is there; to keep both, rename it first')
        elif name != candidate.name:
            entry = {"prefix": mend_name(candidate.name)} | entry if self._is_apart(candidate) else entry
            remarks.append(f'it is called "{name}" there, since another server has its name')
        keys: KeyPath = (*place_of(self._source, candidate.project), candidate.name)
        if not (known and is_unchanged):
            self._moved[name] = Moved(
                candidate.name, candidate.original, file.source_of(keys), entry, candidate.project
            )
            self._config.put(("mcpServers", name), entry)
            note_search_path(self._config, entry)
            self._plan.arrivals.append(name)
        file.remove(keys)
        self._plan.moves[candidate.label] = remarks

    def _is_apart(self, candidate: Candidate) -> bool:
        """Tell whether a server and its namesake are in different projects, and so can share a prefix."""
        namesake = dig(self._config.document, "mcpServers", candidate.name, "onlyInProject")
        return bool(candidate.project and namesake)


def _users_servers(source: Source, reader: RuleReader) -> set[str]:
    """Return the names of the user's own servers, whether or not they have moved."""
    document = reader.document(reader.user_file)
    records = (each for each in all_records() if each.client == source.client.name and not each.in_project)
    return {
        *(name for key in source.client.keys for name in members(dig(document, *key))),
        *(moved.name for record in records for moved in record.moved.values() if not moved.project),
    }


def _replaced(old: Document, new: Document) -> Document:
    """Return the entry of a server that was added again. It keeps the settings made for the old one."""
    outdated = ("cwd", *outdated_keys(old, new))
    kept = {key: value for key, value in old.items() if key not in outdated}
    merged = new | kept | {key: new[key] for key in ("include", "timeout", "inheritEnv") if key in new}
    hidden = list(dict.fromkeys([*texts(old.get("exclude")), *texts(new.get("exclude"))]))
    return merged | {"exclude": hidden} if hidden else merged


def _restrictions(entry: Document) -> list[str]:
    remarks = ["still disabled"] if entry.get("disabled") else []
    return remarks + [
        f"{key}s {', '.join(entry[key]) or 'nothing'}" for key in ("include", "exclude") if key in entry
    ]
