"""The `${…}` references that a value may hold."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, structs

from trunkline.config.errors import ConfigError
from trunkline.config.models import OAuthConfig, SandboxConfig, ServerConfig

# Anything else between braces, such as a shell's `${file%.txt}`, is plain text. `$${` is a literal `${`.
_REFERENCE = re.compile(
    r"\$\$\{|\$\{(?:(?P<kind>env|header|input|file|secret|config|command|workspaceFolder):(?!-)(?P<of>[^{}]+?)"
    r"|(?P<name>[A-Za-z_]\w*|/))"
    r"(?::-(?P<default>[^{}]*))?\}"
)
S = TypeVar("S", bound=Struct)
_BUILT_IN = ("user", "userHome", "workspaceFolder", "workspaceFolderBasename", "pathSeparator", "/")


class Reference(Struct, frozen=True):
    """One `${…}` in a setting."""

    # "env", "header", "input", "file", "secret", "built-in", or one that only an editor can answer.
    kind: str
    name: str
    default: str | None = None
    # Written `${NAME}`, without `env:`.
    bare: bool = False

    @property
    def from_caller(self) -> bool:
        return self.kind == "header" or (self.kind, self.name) == ("built-in", "user")

    @property
    def is_workspace(self) -> bool:
        return self.kind == "built-in" and self.name.startswith("workspaceFolder")

    @property
    def text(self) -> str:
        """The reference as it is written."""
        name = self.name if self.kind == "built-in" or self.bare else f"{self.kind}:{self.name}"
        return f"${{{name}}}" if self.default is None else f"${{{name}:-{self.default}}}"

    @property
    def carrier(self) -> str:
        """The variable in which a client hands this value to the gateway, and which no child inherits."""
        if self.is_workspace:
            return "TRUNKLINE_WORKSPACE"
        if self.kind == "env":
            return f"TRUNKLINE_ENV_{self.name}"
        return f"TRUNKLINE_{self.kind.upper()}_" + re.sub(r"\W", "_", self.name).upper()


def substitute(template: str, value_of: Callable[[Reference], str]) -> str:
    """Replace each reference, in one pass, so that a value is never taken for a template."""
    return _REFERENCE.sub(lambda found: "${" if found[0] == "$${" else value_of(_reference(found)), template)


def rewrite(template: str, change: Callable[[Reference], str]) -> str:
    """Return a template with each reference written anew."""
    return _REFERENCE.sub(
        lambda found: found[0] if found[0] == "$${" else change(_reference(found)), template
    )


def escape(text: str) -> str:
    """Return the template that stands for exactly this text."""
    return text.replace("${", "$${")


def references(template: str) -> Iterator[Reference]:
    return (_reference(found) for found in _REFERENCE.finditer(template) if found[0] != "$${")


def map_texts(section: S, change: Callable[[str], str]) -> S:
    """Return a section of the config with `change` applied to every text in it."""

    def changed(value: object) -> object:
        if isinstance(value, Struct):
            return map_texts(value, change)
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return change(value) if isinstance(value, str) else value

    return structs.replace(section, **{key: changed(value) for key, value in structs.asdict(section).items()})


def oauth_templates(oauth: OAuthConfig | None) -> list[str]:
    found: list[str] = []

    def note(template: str) -> str:
        found.append(template)
        return template

    if oauth is not None:
        map_texts(oauth, note)
    return found


def references_of(server: ServerConfig) -> list[Reference]:
    single = (
        server.command,
        server.env_file,
        server.cwd,
        server.url,
        server.openapi,
        *oauth_templates(server.oauth),
    )
    templates = (*filter(None, single), *server.args, *server.env.values(), *server.headers.values())
    if isinstance(server.sandbox, SandboxConfig):
        templates += (*server.sandbox.read, *server.sandbox.write)
    return [reference for template in templates if "${" in template for reference in references(template)]


def names_caller(template: str) -> bool:
    return any(reference.from_caller for reference in references(template))


def written_host(server: ServerConfig) -> str:
    """Return the host and port of a server's URL as they are written, with any variables."""
    return re.split(r"[/?#]", (server.url or "").split("://")[-1])[0].rpartition("@")[2]


def caller_inputs(server: ServerConfig) -> tuple[bool, tuple[str, ...]]:
    """Return whether a server's settings hold `${user}`, and the headers that they name, in lower case."""
    found = [reference for reference in references_of(server) if reference.from_caller]
    headers = {reference.name.lower() for reference in found if reference.kind == "header"}
    return any(reference.kind != "header" for reference in found), tuple(sorted(headers))


def look_up(
    reference: Reference, folder: str, workspace: str | None = None, own: Mapping[str, str] = {}
) -> str:
    """Return the value of a reference that does not depend on the caller. `own` is the server's own `env`."""
    kind, name = reference.kind, reference.name
    if reference.from_caller:
        raise ConfigError("${user} and ${header:…} belong in a server's settings. Remove it here.")
    if kind == "built-in":
        if not reference.is_workspace:
            return str(Path.home()) if name == "userHome" else os.sep
        root = workspace or _carried(reference.carrier) or reference.default or os.getcwd()
        return root if name == "workspaceFolder" else Path(root).name
    if kind == "file":
        return read_text(Path(folder, os.path.expanduser(name)), "${file:…}").strip()
    if kind == "secret":
        from trunkline.config.keychain import read_secret

        return read_secret(name)
    value = _carried(reference.carrier)
    if value is None and kind == "env":
        value = os.environ.get(name, own.get(name))
    if not value and reference.default is not None:
        return reference.default
    if value is not None:
        return value
    if kind == "env":
        raise ConfigError(
            f"the variable {name} is not set. Set it where Trunkline starts, give a default as in "
            f"${{{name}:-value}}, or write $${{{name}}} if the text is meant literally."
        )
    raise ConfigError(
        f"${{{kind}:{name}}} is a value that only the editor knows. Set {reference.carrier}, "
        "or run `trunkline install` on the file, which has the editor pass it on."
    )


def env_file_path(name: str, folder: str, workspace: str | None) -> Path:
    """Return an `envFile`: beside the config, or else in the workspace, where editors look for it."""
    beside = Path(folder, os.path.expanduser(name))
    return Path(workspace, os.path.expanduser(name)) if workspace and not os.path.exists(beside) else beside


def read_text(path: Path, key: str) -> str:
    try:
        data = path.read_bytes()
        # PowerShell's `>` writes UTF-16.
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise ConfigError(
            f"{key}: {path} cannot be read ({error.strerror}). Create it, or correct the path."
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{key}: {path}, line {line}, is not UTF-8. Save it as UTF-8.") from None


def _carried(variable: str) -> str | None:
    value = os.environ.get(variable)
    # For a variable that is not set, some clients pass nothing and others the reference itself.
    if value is None or re.fullmatch(r"\$?\{[\w:.-]+\}|\$[A-Z_][A-Z\d_]*", value):
        return None
    return value if value or variable.startswith("TRUNKLINE_INPUT_") else None


def _reference(found: re.Match[str]) -> Reference:
    if found["kind"]:
        return Reference(found["kind"], found["of"], found["default"])
    return Reference(
        "built-in" if found["name"] in _BUILT_IN else "env", found["name"], found["default"], bare=True
    )
