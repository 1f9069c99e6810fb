"""One request to a web path: its fields and cookies, and the cookies that its answer will set."""

from urllib.parse import parse_qsl

from trunkline.core.http import HTTPError, Request, Sender
from trunkline.front.http.web.throttle import sender_address, sender_of


class WebRequest:
    """A request whose body has been read."""

    def __init__(self, request: Request, body: bytes, peer: str) -> None:
        self.method, self.path, self.headers = request.method, request.path, request.headers
        self.base_url = request.base_url
        self.query = request.query
        self.body = body
        self._peer = peer
        self.set_cookies: list[tuple[bytes, bytes]] = []
        self._is_secure = self.base_url.startswith("https:")
        # With this prefix, a neighbouring subdomain cannot set the cookie. It needs HTTPS.
        self._prefix = "__Host-trunkline-" if self._is_secure else "trunkline-"

    @property
    def address(self) -> str:
        """The client's, as far as that is known."""
        return sender_address(self._peer, self.headers)

    @property
    def sender(self) -> Sender:
        return sender_of(self._peer, self.headers)

    def fields(self) -> dict[str, str]:
        """Return a POST's form, or else the query. An empty field counts as absent, as in OAuth."""
        text = (self.body if self.method == "POST" else self.query).decode(errors="replace")
        try:
            pairs = parse_qsl(text, max_num_fields=64)
        except ValueError:
            raise HTTPError(400, "The request has too many fields.") from None
        if len(fields := dict(pairs)) < len(set(pairs)):
            raise HTTPError(400, "The request gives one field two values.")
        return fields

    def cookies(self) -> dict[str, str]:
        """Return the gateway's own, the oldest first."""
        # `http.cookies` drops them all if another program on the host has set an odd one.
        pairs = (
            each.strip().partition("=")
            for each in self.headers.get(b"cookie", b"").decode("latin-1").split(";")
        )
        return {
            name.removeprefix(self._prefix): value
            for name, _, value in pairs
            if name.startswith(self._prefix)
        }

    def set_cookie(self, name: str, value: str, seconds: float) -> None:
        """Zero seconds delete it."""
        text = f"{self._prefix}{name}={value}; Max-Age={seconds:.0f}; Path=/; HttpOnly; SameSite=Lax"
        self.set_cookies.append((b"set-cookie", (text + "; Secure" * self._is_secure).encode()))
