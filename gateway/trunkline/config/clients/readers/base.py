"""What the readers of all clients' rules share: files that may be missing or broken, and hooks."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from trunkline.config.clients.rules import Naming, Rule, Verdict
from trunkline.config.documents import Document, members, parse, read_bytes, texts
from trunkline.config.errors import ConfigError

# A hook's command may name a program, which is no script.
_LARGEST_SCRIPT = 1 << 20
_TAKES_NAMES_APART = re.compile(r"""split\(\s*["'/]__|-F\s*["']?__|mcp_context""")


class RuleReader:
    """Collects a client's rules from its files. This class itself stands for a client that has none."""

    naming = Naming()
    # The events whose matchers are tried on a tool's name, and what a tool's name looks like in a script.
    tool_events: tuple[str, ...] = ()
    name_in_script = r"mcp__[\w-]*"

    def __init__(self, own_file: Path, user_file: Path) -> None:
        """`own_file` has the servers in question, and `user_file` the user's own. They may be one file."""
        self.own_file, self.user_file = own_file, user_file
        self.rules: list[Rule] = []
        # Every file and folder that was looked for, so that a change can be noticed.
        self.watched: dict[Path, None] = {}
        self.problems: dict[Path, str] = {}
        # The only servers that the client starts, and the file that says so.
        self.allowed: tuple[list[str], Path] | None = None
        # Why no server can move: a policy that would not see them behind the gateway.
        self.locked: str | None = None
        # The project whose files are being read; empty for the user's own.
        self.project = ""
        self._documents: dict[Path, Document] = {}
        self._done: set[str] = set()

    @property
    def folder(self) -> Path:
        """Where the user's settings are."""
        return self.user_file.parent

    def read_only(self, own: Document) -> None:
        self._documents[self.own_file] = own
        self.settings(self.own_file)

    def read(self, projects: list[Path] | None, own: Document | None = None) -> None:
        """Read the user's rules, and those of `projects`, or with None of all that the client knows."""
        if own is not None:
            self._documents[self.own_file] = own
        self.read_user()
        for project in dict.fromkeys([*self.known_projects(), Path.cwd()] if projects is None else projects):
            self.project = str(project)
            self.read_project(project)
        self.project = ""
        self.settings(self.own_file)

    def read_user(self) -> None:
        pass

    def read_project(self, project: Path) -> None:
        pass

    def read_settings(self, path: Path, *, editable: bool) -> None:
        pass

    def known_projects(self) -> list[Path]:
        return []

    def settings(self, *paths: Path, editable: bool = False) -> None:
        for path in filter(self.first_time, paths):
            self.read_settings(path, editable=editable or path == self.own_file)

    def first_time(self, path: Path) -> bool:
        """Tell whether a file is still unread. Links, or a project in the home folder, lead to one twice."""
        real = os.path.realpath(path)
        is_new = real not in self._done
        self._done.add(real)
        return is_new

    def add(self, verdict: Verdict, path: Path, text: str, **fields: Any) -> None:
        if fields.get("servers"):
            fields["servers"] = tuple(map(self.naming.plain, fields["servers"]))
        self.rules.append(Rule(verdict=verdict, file=str(path), text=text, project=self.project, **fields))

    def switch_off(self, path: Path, names: list[str]) -> None:
        for name in names:
            self.add("deny", path, name, servers=None if name == "*" else (name,), final=True, rank=1e9)

    def override(self, path: Path, servers: Any, *, in_force: bool = True) -> None:
        for name in members(servers) if path != self.own_file else ():
            text = f'has a "{name}" of its own for that project'
            self.add("override" if in_force else "use", path, text, servers=(name,))

    def text(self, path: Path) -> str:
        self.watched[path] = None
        try:
            return read_bytes(path).decode("utf-8-sig", "replace") if os.path.isfile(path) else ""
        except ConfigError as error:
            self.problems[path] = str(error)
            return ""

    def document(self, path: Path) -> Document:
        self.watched[path] = None
        if path not in self._documents:
            self._documents[path] = {}
            try:
                if os.path.isfile(path) and (data := read_bytes(path)).strip():
                    self._documents[path] = parse(path, data)
            except ConfigError as error:
                self.problems[path] = str(error)
                # The client may make sense of it, so any tool that it names counts as restricted.
                self.script(path, self.text(path))
        return self._documents[path]

    def files(self, folder: Path, pattern: str) -> list[Path]:
        self.watched[folder] = None
        return sorted(folder.glob(pattern)) if os.path.isdir(folder) else []

    def files_below(self, folder: Path, pattern: str) -> list[Path]:
        """As `files`, at any depth. The clients follow links to folders, as dotfiles are often kept."""
        found, folders, seen = [], [folder], set()
        for each in folders:
            if (real := os.path.realpath(each)) not in seen:
                seen.add(real)
                found += self.files(each, pattern)
                folders += filter(os.path.isdir, self.files(each, "*"))
        return sorted(found)

    def hooks(self, path: Path, events: Any) -> None:
        for event, groups in members(events).items():
            for group in map(members, groups if isinstance(groups, list) else ()):
                for hook in map(members, group["hooks"] if isinstance(group.get("hooks"), list) else ()):
                    self.hook(path, event, str(group.get("matcher") or "*"), hook)

    def hook(self, path: Path, event: str, matcher: str, hook: Document) -> None:
        if hook.get("type") == "mcp_tool":
            self.add("use", path, "has a hook that calls it by name", servers=(str(hook.get("server")),))
        if event not in self.tool_events:
            return
        regex = self.regex_of(matcher)
        if regex is None:
            return
        words = [hook.get(key) for key in ("command", "prompt", "url", "if")]
        command = " ".join([*texts(words), *texts(hook.get("args"))])
        try:
            re.compile(regex)
        except (re.error, RecursionError, OverflowError):
            command, regex = f"{matcher} {command}", ""
        self.add("hook", path, matcher, regex=regex, scope=f"{event} {command}")
        self.script(path, "\n".join([command, *self._scripts(path, command)]), regex)

    def regex_of(self, matcher: str) -> str | None:
        """Return what a hook's matcher searches a name for, or None if it can match no MCP tool."""
        if matcher == "*":
            return ""
        if not re.fullmatch(r"[\w|, -]+", matcher):
            return matcher
        names = [name for name in re.findall(r"[\w-]+", matcher) if name.startswith(self.naming.start)]
        return f"^(?:{'|'.join(names)})$" if names else None

    def script(self, path: Path, source: str, regex: str = "") -> None:
        """Note the tools that a program names, since it will not know them by their new names."""
        scope = f"script {path}"
        found = re.findall(f"({self.name_in_script})([*.(\\[]?)", source)
        for name, wildcard in dict.fromkeys(found):
            if name == self.naming.start:
                # It puts names together, from words that may be anywhere in it.
                words = tuple(dict.fromkeys(re.findall(r"[\w-]+", source.replace("__", " "))))
                self.add("hook", path, f"{name}…", servers=words, regex=regex, scope=scope)
                continue
            for ending in ("*",) if wildcard or name.endswith("_") else ("", "_*"):
                self.add("hook", path, name, glob=name + ending, regex=regex, scope=scope)
        if _TAKES_NAMES_APART.search(source):
            self.add("use", path, "has a hook whose script tells servers apart", regex=regex)

    def _scripts(self, path: Path, command: str) -> Iterator[str]:
        project = self.project or os.curdir
        command = re.sub(r"\$\{?\w+_PROJECT_DIR\}?|\$\(git rev-parse[^)]*\)", lambda _: project, command)
        root = str(path.parent.parent)
        command = re.sub(r"\$\{?(\w*PLUGIN_ROOT|extensionPath)\}?", lambda _: root, command)
        quoted = [double or single for double, single in re.findall(r""""([^"]*)"|'([^']*)'""", command)]
        bare = re.findall(r"[^\s;|&<>()]+", re.sub("[\"']", "", command))
        # A project's folder may have spaces in its name.
        tails = [project + tail for tail in re.findall(re.escape(project) + r"""["']?([^\s"']+)""", command)]
        for word in dict.fromkeys([*quoted, *bare, *tails]):
            with suppress(OSError, ValueError):
                file = Path(project, os.path.expanduser(os.path.expandvars(word)))
                if file.is_file() and file.stat().st_size < _LARGEST_SCRIPT:
                    yield self.text(file)
