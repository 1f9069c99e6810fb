"""Finds the paths that a server's settings name, and those among them that are one for each user."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from trunkline.config.launch.expansion import Expansion
from trunkline.config.models import ServerConfig
from trunkline.config.variables import caller_inputs

# Stand-ins for what a caller supplies, which show where in an expanded value that would be.
ANY_USER, ANY_HEADER = "trunkline0any0user", "trunkline0any0header"

_LEAD = re.compile(r"(--?[\w-]+=)?(file://|unix://|sqlite:///)?")
_DATA_FILE = re.compile(r"\.(jsonl?|db|sqlite3?|duckdb|txt|md|csv|ya?ml|toml|log)$")
_OUTPUT_FOLDER = re.compile(
    r"(data|cache|output|logs?|storage|state|downloads?|te?mp)[-_]?(dir|directory|folder)$", re.I
)


class NamedPath(Struct, frozen=True):
    """An absolute path, and the setting in which it stands."""

    key: str
    path: str
    # Whether the setting's name says that the server keeps files there, as `--data-dir` does.
    is_output: bool = False

    @property
    def user_folder(self) -> str:
        """The path up to the part that holds `ANY_USER`."""
        return self.path[: (self.path + "/").index("/", self.path.index(ANY_USER))]

    @property
    def names_a_file(self) -> bool:
        """Whether it ends in an extension that is no part of a user's name."""
        return bool(re.search(r"\.(?!d$)\w+$", self.path.rpartition(ANY_USER)[2]))


def for_anyone(server: ServerConfig) -> Expansion:
    return Expansion(server, ANY_USER, dict.fromkeys(caller_inputs(server)[1], ANY_HEADER), None)


def named_paths(server: ServerConfig, expanded: Expansion) -> Iterator[NamedPath]:
    """Yield what may be a path. `expanded` is `for_anyone`, so a caller cannot make a path of a value."""
    cwd = expanded.cwd or os.getcwd()
    if expanded.cwd:
        yield NamedPath("cwd", cwd)
    # A bundled server's arguments follow those that start Python.
    args = expanded.args[4:] if server.bundled else expanded.args
    texts = [
        ("args", arg.partition("=")[0] if arg.startswith("-") else before, arg)
        for before, arg in zip(("", *args), args, strict=False)
        if before != "-m"
    ]
    texts += [(f"env.{name}", name, value) for name, value in expanded.env.items() if name != "PATH"]
    for key, name, text in texts:
        if _is_path(text := _LEAD.sub("", text, 1), cwd, is_argument=key == "args"):
            path = os.path.normpath(os.path.join(cwd, text))
            yield NamedPath(key, path, not text.startswith("-") and bool(_OUTPUT_FOLDER.search(name)))
    for key, paths in expanded.sandbox_paths.items():
        yield from (NamedPath(key, path) for path in paths)


def _is_path(text: str, cwd: str, *, is_argument: bool) -> bool:
    if not text or "://" in text or text.startswith(ANY_HEADER):
        return False
    if "/" in text.strip("/") or text.startswith("/"):
        # Neither the path of a web address nor "owner/repository" begins with a folder of this machine.
        first = text[: (text + "/").index("/", 1)]
        return os.path.exists(os.path.join(cwd, first))
    if ANY_USER in text:
        return bool(_DATA_FILE.search(text))
    return is_argument or text in (".", "..")
