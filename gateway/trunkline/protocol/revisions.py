"""The revisions of MCP, and the `_meta` keys that the modern one adds. Revisions compare as text."""

from typing import Any

from trunkline.version import __version__

LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
NEWEST_LEGACY = LEGACY[0]
MODERN = "2026-07-28"
# The last without the `MCP-Protocol-Version` header.
LAST_UNNAMED = "2025-03-26"
FIRST_WITH_TASKS = "2025-11-25"

_RESERVED = "io.modelcontextprotocol/"
VERSION = _RESERVED + "protocolVersion"
CAPABILITIES = _RESERVED + "clientCapabilities"
CLIENT_INFO = _RESERVED + "clientInfo"
SERVER_INFO = _RESERVED + "serverInfo"
LOG_LEVEL = _RESERVED + "logLevel"
SUBSCRIPTION_ID = _RESERVED + "subscriptionId"
RELATED_TASK = _RESERVED + "related-task"
TASKS_EXTENSION = _RESERVED + "tasks"
SKILLS_EXTENSION = _RESERVED + "skills"
# The capabilities of a client that shows MCP Apps.
WITH_APPS: dict[str, Any] = {"extensions": {_RESERVED + "ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}
# The capabilities of a modern client that takes tasks.
WITH_TASKS: dict[str, Any] = {"extensions": {TASKS_EXTENSION: {}}}

TRUNKLINE = {"name": "trunkline", "title": "Trunkline", "version": __version__}
# The caching hints of a modern result that is not to be kept.
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}

_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
SEVERITY = {level: rank for rank, level in enumerate(_LEVELS)}
