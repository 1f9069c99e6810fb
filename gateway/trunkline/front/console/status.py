"""The status page: its files, and the data that it polls."""

import os
import time
from functools import cache
from importlib.resources import files
from typing import Any

from trunkline.config.models import AuthConfig
from trunkline.front.console.snippets import snippets
from trunkline.gateway import Gateway
from trunkline.observe.metrics import BOUNDS, ServerMetrics
from trunkline.version import __version__

_TYPES = {
    ".html": b"text/html; charset=utf-8",
    ".css": b"text/css; charset=utf-8",
    ".js": b"text/javascript; charset=utf-8",
    ".svg": b"image/svg+xml",
}


@cache
def assets() -> dict[str, tuple[bytes, bytes]]:
    """Return each file's content and type, by its path. No path of a request ever reaches the disk."""
    return {
        "/" if file.name == "index.html" else f"/page/{file.name}": (file.read_bytes(), _TYPES[suffix])
        for file in (files("trunkline.front.console") / "page").iterdir()
        if (suffix := os.path.splitext(file.name)[1]) in _TYPES
    }


class Status:
    """Gathers what the status page shows."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._started = time.monotonic()
        # Tells the page that the totals now come from another process.
        self._run = os.urandom(4).hex()

    def totals(self) -> dict[str, Any]:
        """Return running totals, from which the page works out rates. It asks once a second."""
        metrics = self._gateway.metrics
        return {
            "version": __version__,
            "run": self._run,
            "uptime": time.monotonic() - self._started,
            "bounds": BOUNDS,
            "unrouted": _counts(metrics.server("")),
            "servers": [
                {
                    "name": server.name,
                    "transport": server.transport,
                    "state": server.state,
                    "revision": server.revision,
                    "error": server.error,
                    "failedAt": server.failed_at,
                    "instances": server.instances,
                    "tools": len(server.tools),
                    **_counts(metrics.server(server.name)),
                }
                for server in self._gateway.status()
            ],
        }

    def catalog(self, base_url: str) -> dict[str, Any]:
        """Return what is large and seldom changes."""
        auth = self._gateway.config.auth
        # With an identity provider, a client finds the login by itself.
        needs_key = isinstance(auth, AuthConfig) and not (auth.jwt or auth.sign_in)
        url = f"{base_url}/mcp"
        return {
            "url": url,
            "needsKey": needs_key,
            "snippets": snippets(url, needs_key),
            "servers": [{"name": server.name, "tools": server.tools} for server in self._gateway.status()],
        }


def _counts(counts: ServerMetrics) -> dict[str, Any]:
    return {
        "outcomes": counts.outcomes,
        "buckets": counts.buckets,
        "cacheHits": counts.cache_hits,
        "cacheMisses": counts.cache_misses,
        "secondsSaved": counts.cache_seconds_saved,
        "restarts": counts.restarts,
    }
