"""What is left of a server's entry when the server is added again."""

from trunkline.config.documents import Document

# What says how a server is started or reached, in every client's spelling. A replaced server keeps the rest,
# so that a new token does not bring back the tools that were hidden.
LAUNCH_SPELLINGS = (
    *("command", "args", "env", "environment", "envFile", "bundled", "type", "transport", "transportType"),
    *("url", "httpUrl", "serverUrl", "headers", "http_headers", "env_http_headers", "bearer_token_env_var"),
    *("openapi", "baseUrl", "disabled", "enabled"),
)
# These are refused for a server that has no process here.
_PROCESS_KEYS = ("singleton", "sandbox")


def outdated_keys(old: Document, new: Document) -> list[str]:
    """Return the keys of `old` that must not outlast it. `new` is in Trunkline's spelling."""
    keys = [*LAUNCH_SPELLINGS, *(() if "command" in new else _PROCESS_KEYS)]
    # A client's secret is for the host that it was written for.
    if "oauth" in new or _host_of(old) != _host_of(new):
        keys.append("oauth")
    return [key for key in keys if key in old]


def _host_of(entry: Document) -> list[str]:
    """Return the scheme and the host as they are written, variables included."""
    keys = ("url", "httpUrl", "serverUrl", "baseUrl", "openapi")
    return str(next((entry[key] for key in keys if key in entry), "")).split("/")[:3]
