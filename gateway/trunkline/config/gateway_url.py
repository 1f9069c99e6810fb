"""How people name a running gateway: its address in `--url`, and their key in the environment."""

import os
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


def gateway_key() -> str:
    """Return the key in TRUNKLINE_KEY, which may be empty."""
    key = os.environ.get("TRUNKLINE_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError("TRUNKLINE_KEY holds characters that no key has. Set it to the key alone.")
    return key
