"""The address of a running gateway, as people give it to `--url`."""

from urllib.parse import urlsplit

from trunkline.config.errors import ConfigError


def gateway_endpoint(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ConfigError("--url: is not a web address. Write it as in https://mcp.example.com/mcp.")
    if parts.username or parts.query:
        raise ConfigError(
            "--url: holds a password or a query. Give the plain address, and the key in TRUNKLINE_KEY."
        )
    return parts._replace(path=parts.path.rstrip("/") or "/mcp", fragment="").geturl()
