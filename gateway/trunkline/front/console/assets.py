"""The console's files, which are served as they are written."""

import os
from functools import cache
from importlib.resources import files

from trunkline.core.http import Response

_TYPES = {
    ".html": b"text/html; charset=utf-8",
    ".css": b"text/css; charset=utf-8",
    ".js": b"text/javascript; charset=utf-8",
    ".svg": b"image/svg+xml",
}
# The page shows servers' text. It never treats that as markup, and the browser would refuse if it did.
_HEADERS = (
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; media-src data:; "
        b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        b"require-trusted-types-for 'script'",
    ),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-opener-policy", b"same-origin"),
)


def asset(path: str) -> Response | None:
    """No path of a request ever reaches the disk."""
    found = _files().get(path)
    return Response(200, *found, _HEADERS) if found else None


@cache
def _files() -> dict[str, tuple[bytes, bytes]]:
    return {
        "/" if file.name == "index.html" else f"/page/{file.name}": (file.read_bytes(), _TYPES[suffix])
        for file in (files("trunkline.front.console") / "page").iterdir()
        if (suffix := os.path.splitext(file.name)[1]) in _TYPES
    }
