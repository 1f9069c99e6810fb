"""How the MCP clients differ, as data."""

from pathlib import Path
from typing import Any

from msgspec import Struct

KeyPath = tuple[str, ...]


class ClientFormat(Struct, frozen=True, kw_only=True):
    """Where one MCP client keeps its config, and how it writes a server."""

    name: str
    title: str
    # The user's file, likeliest first. `{APP}` and the like are the folders of `places.user_files`.
    user_files: tuple[str, ...] = ()
    project_files: tuple[str, ...] = ()
    # How the paths of its other files end, in whichever home folder.
    endings: tuple[str, ...] = ()
    # Where the servers are in the file.
    keys: tuple[KeyPath, ...] = (("mcpServers",),)
    # Keys of an entry that show a file to be this client's wherever it lies.
    marks: tuple[str, ...] = ()
    # Top-level keys whose rules for servers and tools are honoured.
    rule_keys: tuple[str, ...] = ()
    timeout_key: str | None = None
    milliseconds: bool = False
    # Seconds that it waits for a call when no timeout is written.
    patience: float = 60
    untyped_url: str = "http"
    # How it writes a variable, with NAME for the name; None if it expands none.
    variable: str | None = None
    knows_workspace: bool = False
    # Whether its servers are known to get its whole environment, so that no variable needs passing on.
    passes_environment: bool = False
    # The key that lists the variables to pass on, for a client that has one.
    forward_key: str | None = None
    # What an entry needs besides its command, and the spellings of the rest.
    stdio_fields: dict[str, Any] = {}
    command_array: bool = False
    env_key: str = "env"
    # None for a client that reaches no remote server by itself.
    url_key: str | None = "url"
    url_fields: dict[str, Any] = {}
    headers_key: str = "headers"
    off: dict[str, bool] = {}
    include_key: str | None = None
    exclude_key: str | None = None
    # Whether it has switches for servers or tools that are kept in no readable file.
    hidden_switches: bool = False
    max_tools: int | None = None
    # The longest name that it takes for a tool, counting the entry's name and not what else it adds.
    longest_name: int = 55
    # The key that approves all of a server's tools alike, if it has one.
    approval_key: str | None = None

    def room_for(self, entry: str) -> int:
        """Return how long the names that the gateway lists may be."""
        return self.longest_name - len(entry)

    @property
    def expands_nothing(self) -> bool:
        return self.variable is None and self is not TRUNKLINE


TRUNKLINE = ClientFormat(name="trunkline", title="An MCP client", off={"disabled": True})

_TABLE = (
    ClientFormat(
        name="claude-desktop",
        title="Claude Desktop",
        user_files=(
            "{APP}/Claude/claude_desktop_config.json",
            "{LOCAL}/Packages/Claude_*/LocalCache/Roaming/Claude/claude_desktop_config.json",
        ),
        endings=("claude_desktop_config.json",),
        url_key=None,
        hidden_switches=True,
    ),
    ClientFormat(
        name="claude-code",
        title="Claude Code",
        user_files=("{CLAUDE}/.claude.json",),
        project_files=(".mcp.json",),
        endings=(".claude.json",),
        marks=("headersHelper",),
        rule_keys=(
            "projects",
            "permissions",
            "disabledMcpServers",
            "disabledMcpjsonServers",
            "deniedMcpServers",
        ),
        timeout_key="timeout",
        milliseconds=True,
        patience=28 * 3600,
        variable="${NAME}",
        longest_name=128 - len("mcp____"),
        passes_environment=True,
        stdio_fields={"type": "stdio"},
        url_fields={"type": "http"},
    ),
    ClientFormat(
        name="cursor",
        title="Cursor",
        user_files=("{HOME}/.cursor/mcp.json",),
        project_files=(".cursor/mcp.json",),
        variable="${env:NAME}",
        knows_workspace=True,
        hidden_switches=True,
        max_tools=80,
        longest_name=59,
    ),
    ClientFormat(
        name="vscode",
        title="VS Code",
        user_files=("{APP}/Code/User/mcp.json",),
        project_files=(".vscode/mcp.json",),
        endings=("User/mcp.json",),
        keys=(("servers",), ("mcp", "servers")),
        variable="${env:NAME}",
        knows_workspace=True,
        stdio_fields={"type": "stdio"},
        url_fields={"type": "http"},
        hidden_switches=True,
        max_tools=128,
        longest_name=64 - len("mcp__"),
    ),
    ClientFormat(
        name="cline",
        title="Cline",
        user_files=(
            "{APP}/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
            "{HOME}/.cline/data/settings/cline_mcp_settings.json",
        ),
        endings=("cline_mcp_settings.json",),
        marks=("autoApprove", "alwaysAllow", "transportType"),
        timeout_key="timeout",
        untyped_url="sse",
        longest_name=64 - len("__"),
        variable="${env:NAME}",
        url_fields={"type": "streamableHttp"},
        off={"disabled": True},
    ),
    ClientFormat(
        name="windsurf",
        title="Windsurf",
        user_files=("{HOME}/.codeium/windsurf/mcp_config.json", "{CONFIG}/devin/mcp_config.json"),
        project_files=(".devin/mcp_config.json",),
        endings=("windsurf/mcp_config.json", "devin/mcp_config.json"),
        marks=("serverUrl",),
        variable="${env:NAME}",
        url_key="serverUrl",
        off={"disabled": True},
        exclude_key="disabledTools",
        max_tools=100,
    ),
    ClientFormat(
        name="zed",
        title="Zed",
        user_files=("{CONFIG}/zed/settings.json",),
        project_files=(".zed/settings.json",),
        endings=("zed/settings.json",),
        keys=(("context_servers",),),
        rule_keys=("agent",),
        longest_name=64 - len("_"),
        timeout_key="timeout",
        off={"enabled": False},
    ),
    ClientFormat(
        name="codex",
        title="Codex CLI",
        user_files=("{CODEX}/config.toml",),
        project_files=(".codex/config.toml",),
        keys=(("mcp_servers",),),
        timeout_key="tool_timeout_sec",
        forward_key="env_vars",
        longest_name=128 - len("mcp____"),
        approval_key="default_tools_approval_mode",
        headers_key="http_headers",
        off={"enabled": False},
        include_key="enabled_tools",
        exclude_key="disabled_tools",
    ),
    ClientFormat(
        name="gemini",
        title="Gemini CLI",
        user_files=("{GEMINI}/.gemini/settings.json",),
        project_files=(".gemini/settings.json",),
        marks=("httpUrl", "includeTools", "excludeTools", "trust"),
        rule_keys=("mcp", "tools", "excludeTools"),
        timeout_key="timeout",
        milliseconds=True,
        patience=600,
        variable="$NAME",
        url_key="httpUrl",
        include_key="includeTools",
        exclude_key="excludeTools",
        max_tools=512,
        longest_name=63 - len("mcp__"),
        approval_key="trust",
    ),
    ClientFormat(
        name="opencode",
        title="OpenCode",
        user_files=("{XDG}/opencode/opencode.json", "{XDG}/opencode/opencode.jsonc"),
        project_files=("opencode.json", "opencode.jsonc"),
        keys=(("mcp",), ("mcp", "servers")),
        marks=("environment",),
        rule_keys=("tools", "permission"),
        timeout_key="timeout",
        milliseconds=True,
        patience=30,
        variable="{env:NAME}",
        passes_environment=True,
        stdio_fields={"type": "local"},
        command_array=True,
        # It passes any name on, and many models take no more than 64 characters.
        longest_name=64 - len("_"),
        env_key="environment",
        url_fields={"type": "remote"},
        off={"enabled": False},
    ),
)
CLIENTS = {client.name: client for client in _TABLE}


def client_at(path: Path) -> ClientFormat | None:
    """Return the client that keeps a file in such a place."""
    place = path.as_posix().lower()
    for client in _TABLE:
        if place.endswith(tuple(f"/{end.lower()}" for end in (*client.project_files, *client.endings))):
            return client
    return None
