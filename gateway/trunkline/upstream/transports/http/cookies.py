"""The cookies of one instance, such as the one by which a load balancer finds its session."""

import math
import re
import time

from trunkline.upstream.transports.http.failures import seconds_until
from trunkline.upstream.transports.http.urls import Url
from trunkline.util.bounded import BoundedDict
from trunkline.util.network import is_loopback

# What RFC 6265 asks a client to keep at least.
_LONGEST, _MOST = 4096, 50
_SECONDS = re.compile(r"-?[0-9]{1,15}")


class CookieJar:
    """Gives a cookie back only to the host that set it, whatever its `Domain`.

    `http.cookiejar` would cost more than the rest of a call where every response renews a cookie.
    """

    def __init__(self) -> None:
        # By host, path and name: the value, when it expires, and whether it needs TLS.
        self._cookies: BoundedDict[tuple[str, str, str], tuple[str, float, bool]] = BoundedDict(_MOST)

    def take(self, url: Url, header: str) -> None:
        """Take a `Set-Cookie` header."""
        pair, *rest = header.split(";")
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals and pair.isprintable()) or len(pair) > _LONGEST:
            return
        attributes = {key.strip().lower(): text.strip() for key, _, text in (a.partition("=") for a in rest)}
        path = attributes.get("path", "")
        if not path.startswith("/"):
            path = url.path.rpartition("/")[0] or "/"
        life: float | None = None
        if _SECONDS.fullmatch(attributes.get("max-age", "")):
            life = int(attributes["max-age"])
        elif "expires" in attributes:
            life = seconds_until(attributes["expires"])
        key = url.origin.host, path[:_LONGEST], name
        self._cookies.pop(key, None)
        if life is None or life > 0:
            needs_tls = "secure" in attributes and not is_loopback(url.origin.host)
            self._cookies[key] = value, time.time() + (life or math.inf), needs_tls

    def header_for(self, url: Url) -> str:
        """Return the value of the `Cookie` header; empty if there is none."""
        now, asked = time.time(), url.path
        found = [
            (path, f"{name}={value}")
            for (host, path, name), (value, expires, needs_tls) in self._cookies.items()
            if host == url.origin.host
            and expires > now
            and (url.origin.scheme == "https" or not needs_tls)
            and (asked == path or asked.startswith(path.removesuffix("/") + "/"))
        ]
        return "; ".join(pair for _, pair in sorted(found, key=lambda each: -len(each[0])))

    def values(self) -> list[str]:
        return [value for value, _, _ in self._cookies.values()]
