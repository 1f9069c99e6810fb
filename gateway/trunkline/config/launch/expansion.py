"""Fills in the variables of one server's settings, for one caller."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from trunkline.config.errors import ConfigError
from trunkline.config.launch.caller_values import Place, as_data
from trunkline.config.launch.commands import WINDOWS, runs_a_shell
from trunkline.config.launch.environment import is_basic
from trunkline.config.models import SandboxConfig, ServerConfig
from trunkline.config.variables import Reference, env_file_path, look_up, map_texts, names_caller, substitute

# Left as they are, these would make a part of a password the URL's host. `%` stays, for one that is encoded.
_ESCAPES_IN_PASSWORD = {ord(mark): f"%{ord(mark):02X}" for mark in "/?#@[]\\ "}


def _variables_before_host(template: str) -> int:
    """Count the variables in a URL's user name and password."""
    found = re.match(r"\s*https?://[^/?#]*@", substitute(template, lambda _: "\0"), re.IGNORECASE)
    return found[0].count("\0") if found else 0


class Expansion:
    """The expanded settings. What could not be filled in is in `problems`, and what was, in `values`."""

    def __init__(
        self, server: ServerConfig, user: str | None, headers: Mapping[str, str], port: int | None
    ) -> None:
        self._server, self._user, self._headers, self._port = server, user, headers, port
        self.problems: list[str] = []
        self.values: list[str] = []
        # Those of `values` that are the operator's, each with the name of its variable.
        self.variables: dict[str, str] = {}
        self._looked_up: dict[Reference, str] = {}
        # The files that values were read from.
        self.files: list[Path] = []
        self.env: dict[str, str] = {}
        if server.env_file:
            self._read_env_file(server.env_file)
        self.env |= {name: self._fill(f"env.{name}", value, "env") for name, value in server.env.items()}
        # On Windows npx and its kind are batch files, whose arguments cmd.exe reads.
        scripted = WINDOWS or runs_a_shell(server.command, server.args)
        self.command = server.command and self._fill("command", server.command, "path")
        self.args = tuple(
            self._fill("args", arg, "script" if scripted else "argument") for arg in server.args
        )
        self.cwd = server.cwd and os.path.abspath(os.path.expanduser(self._fill("cwd", server.cwd, "path")))
        self.url = server.url and self._fill("url", server.url, "url").strip()
        self.openapi = server.openapi and self._fill("openapi", server.openapi, "url").strip()
        if self.openapi and not self.openapi.lower().startswith(("http://", "https://")):
            self.openapi = os.path.abspath(Path(server.folder, os.path.expanduser(self.openapi)))
            self.files.append(Path(self.openapi))
        self.headers = {
            name: self._fill(f"headers.{name}", value, "header").strip()
            for name, value in server.headers.items()
        }
        self.sandbox_paths: dict[str, list[str]] = {}
        if isinstance(server.sandbox, SandboxConfig):
            for key, paths in (
                ("sandbox.read", server.sandbox.read),
                ("sandbox.write", server.sandbox.write),
            ):
                filled = (os.path.expanduser(self._fill(key, path, "path")) for path in paths)
                self.sandbox_paths[key] = [
                    os.path.abspath(Path(server.folder, path)) for path in filled if path
                ]
        self.oauth = server.oauth and map_texts(server.oauth, self._fill_oauth)

    def operators_part(self, template: str) -> str:
        """Return one of the settings as it is without anything from a caller."""
        return substitute(template, lambda each: self._looked_up.get(each, each.default or ""))

    def _fill_oauth(self, template: str) -> str:
        known = len(self.values)
        text = self._fill("oauth", template, "header").strip()
        # An issuer or a client's id is no secret, even from a variable. `prepare` adds those that are.
        del self.values[known:]
        return text

    def _read_env_file(self, template: str) -> None:
        from trunkline.config.launch.env_file import read_env_file

        path = env_file_path(
            self._fill("envFile", template, "path"), self._server.folder, self._server.workspace
        )
        if self.problems:
            return
        self.files.append(path)
        try:
            self.env = read_env_file(path)
        except ConfigError as error:
            self.problems.append(str(error))

    def _fill(self, key: str, template: str, place: Place) -> str:
        before_host = _variables_before_host(template) if place == "url" else 0

        def value_of(reference: Reference) -> str:
            nonlocal before_host
            before_host -= 1
            try:
                value = self._value(reference, place, template)
            except ConfigError as error:
                self.problems.append(f"{key}: {error}")
                return ""
            return value.translate(_ESCAPES_IN_PASSWORD) if before_host >= 0 else value

        return substitute(template, value_of)

    def _value(self, reference: Reference, place: Place, template: str) -> str:
        server = self._server
        if reference.from_caller:
            return self._from_caller(reference, place, template)
        if (reference.kind, reference.name) == ("env", "PORT") and server.command and server.url:
            return str(self._port or 0)
        if reference.kind == "file":
            self.files.append(Path(server.folder, os.path.expanduser(reference.name)))
        elif reference.kind == "secret":
            from trunkline.config.keychain import marker_of

            self.files.append(marker_of(reference.name))
        # Only what the operator wrote: a caller's value must not reach another place unchecked.
        own = {name: value for name, value in self.env.items() if not names_caller(server.env.get(name, ""))}
        value = self._looked_up[reference] = look_up(reference, server.folder, server.workspace, own)
        is_plain = reference.kind == "built-in" or (reference.kind == "env" and is_basic(reference.name))
        if not is_plain and value != reference.default:
            self.values.append(value)
            self.variables[value] = "secret" if reference.kind == "secret" else reference.name
        return value

    def _from_caller(self, reference: Reference, place: Place, template: str) -> str:
        if reference.kind != "header":
            if not self._user:
                raise ConfigError("${user} needs a caller who has signed in. Call it through `serve --http`.")
            return as_data(self._user, reference, place, template)
        value = self._headers.get(reference.name.lower())
        if not value:
            if reference.default is not None:
                return reference.default
            raise ConfigError(
                f"the request has no {reference.name} header. Add it to the gateway's entry in your client."
            )
        data = as_data(value, reference, place, template)
        self.values += (value, data)
        return data
