"""Runs Claude Code, Codex, Gemini CLI or OpenCode, headless, against a scripted model and no network.

    claude = Claude(tmp_path)
    claude.configure({"notes": claude.server("notes", "get", "wipe")})
    direct = claude.run()
    claude.install()
    assert claude.run().ran == direct.ran

Each run has a network namespace with loopback alone, and a home and a project under `tmp_path`.
"""

# ruff: noqa: RUF012

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from tests.clients.model_api import PORT
from tests.support.programs import missing, need, tools_path

HERE = Path(__file__).parent
MODEL = f"http://127.0.0.1:{PORT}"
# By default Claude Code and Codex begin their first turn without any server that takes a second or two to
# start, as each does on a busy machine.
FIRST_TURN_WAIT_MS = 45_000


@dataclass
class Run:
    """What one run of a client showed."""

    # The MCP tools that the model had on its first turn, under the client's names.
    offered: list[str]
    # The calls that reached a server, as `LABEL.TOOL`.
    ran: set[str]
    # The bodies of the requests to the model.
    requests: list[dict]
    output: str


class RealClient:
    """A client's files and processes. Subclasses say how each client spells things."""

    name: str
    program: str
    servers_key = "mcpServers"
    # Empty for a caller that is without a network itself.
    isolation = ("unshare", "-rn")

    def __init__(self, folder, **env):
        """`env` holds more variables for the client and for `install`, such as one that moves its files."""
        self.folder, self.home, self.project = folder, folder / "home", folder / "work" / "project"
        for each in (self.home, self.project / ".git"):
            each.mkdir(parents=True, exist_ok=True)
        self.env = {"PATH": tools_path(), "HOME": str(self.home), "TMPDIR": str(folder), **self.variables}
        self.env |= {key: str(value) for key, value in env.items()}
        need("unshare")
        self._path = need(self.program)
        if subprocess.run([need("unshare"), "-rn", "true"], capture_output=True, check=False).returncode:
            missing("An `unshare` that may make user and network namespaces")
        self.calls = folder / "calls.log"

    def server(self, label, *tools, **options):
        """Return an entry for a server with these tools. See named_tools.py for the options."""
        options |= {"label": label, "tools": tools, "log": str(self.calls)}
        return self.entry([sys.executable, "-S", str(HERE / "named_tools.py"), json.dumps(options)])

    def entry(self, words):
        return {"command": words[0], "args": words[1:]}

    def configure(self, servers, **settings):
        """Write the user's file, with what the client needs in order to run here."""
        self.write(self.user_file, self.settings | settings | {self.servers_key: servers})

    def write(self, path, content):
        """Write text, or data as JSON or TOML."""
        if not isinstance(content, str):
            content = tomlkit.dumps(content) if path.suffix == ".toml" else json.dumps(content, indent=2)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)

    def trunkline(self, *words):
        """Run a command of Trunkline's in the project, and return what it printed."""
        python = os.environ.get("TRUNKLINE_UNDER_TEST", sys.executable)
        return self._offline([python, "-P", "-m", "trunkline", *words])

    def install(self, *words):
        return self.trunkline("install", self.name, "--yes", *words)

    def command(self, *words):
        """Run one of the client's own commands, such as `mcp add`."""
        return self._offline([self._path, *words])

    def run(self, *words, calls=None):
        """Run one prompt. The model makes `calls`, as (name, arguments), or calls each tool that it has."""
        job, report = self.folder / "job.json", self.folder / "report.json"
        self.write(job, {"command": [self._path, *self.prompt, *words], "calls": calls, "ip": need("ip")})
        self.calls.write_text("")
        output = self._offline([sys.executable, HERE / "model_api.py", job, report])
        seen = json.loads(report.read_text())
        assert seen["offered"] is not None, output
        return Run(seen["offered"], set(self.calls.read_text().split()), seen["requests"], output)

    def _offline(self, words):
        # A file, since a pipe would stay open for as long as any child of the client lives.
        printed = self.folder / "output.log"
        with printed.open("w") as output:
            process = subprocess.Popen(
                [*self.isolation, *map(str, words)],
                cwd=self.project,
                env=self.env | {"PWD": str(self.project)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            assert process.wait(300) == 0, printed.read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return printed.read_text()


class Claude(RealClient):
    """Claude Code. Headless, it refuses a call that it would ask about, and hides a denied tool."""

    name, program = "claude-code", "claude"
    prompt = ("-p", "hi", "--permission-mode", "default")
    settings = {"hasCompletedOnboarding": True}
    variables = {
        "ANTHROPIC_BASE_URL": MODEL,
        "ANTHROPIC_API_KEY": "scripted",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
        "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": str(FIRST_TURN_WAIT_MS),
    }

    @property
    def user_file(self):
        return Path(self.env.get("CLAUDE_CONFIG_DIR", self.home), ".claude.json")

    @property
    def config_folder(self):
        return Path(self.env.get("CLAUDE_CONFIG_DIR", self.home / ".claude"))


class Codex(RealClient):
    """Codex CLI. Headless, it refuses a call that it would ask about."""

    name = program = "codex"
    servers_key = "mcp_servers"
    prompt = ("exec", "--skip-git-repo-check", "hi")
    variables = {"SCRIPTED_KEY": "scripted"}
    settings = {
        "model_provider": "scripted",
        "check_for_update_on_startup": False,
        "mcp_optional_startup_grace_ms": FIRST_TURN_WAIT_MS,
        "analytics": {"enabled": False},
        "model_providers": {
            "scripted": {
                "name": "scripted",
                "base_url": f"{MODEL}/v1",
                "env_key": "SCRIPTED_KEY",
                "wire_api": "responses",
            }
        },
    }

    @property
    def user_file(self):
        return Path(self.env.get("CODEX_HOME", self.home / ".codex"), "config.toml")


class Gemini(RealClient):
    """Gemini CLI. Headless, it hides a tool that it would ask about, unless it is run with `--yolo`."""

    name = program = "gemini"
    prompt = ("-m", "gemini-2.5-pro", "-p", "hi")
    variables = {
        "GOOGLE_GEMINI_BASE_URL": MODEL,
        "GEMINI_API_KEY": "scripted",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "telemetry": {"enabled": False},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }

    @property
    def user_file(self):
        return Path(self.env.get("GEMINI_CLI_HOME", self.home), ".gemini", "settings.json")


class OpenCode(RealClient):
    """OpenCode. Headless, it refuses a call that it would ask about, and hides a denied tool."""

    name = program = "opencode"
    servers_key = "mcp"
    prompt = ("run", "--title", "test", "hi")
    variables = {
        f"OPENCODE_DISABLE_{what}": "1"
        for what in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    }
    settings = {
        "$schema": "https://opencode.ai/config.json",
        "model": "scripted/model",
        "snapshot": False,
        "experimental": {"continue_loop_on_deny": True},
        "provider": {
            "scripted": {
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": f"{MODEL}/v1", "apiKey": "scripted"},
                "models": {"model": {}},
            }
        },
    }

    @property
    def user_file(self):
        return Path(self.env.get("XDG_CONFIG_HOME", self.home / ".config"), "opencode", "opencode.json")

    def entry(self, words):
        return {"type": "local", "command": words}
