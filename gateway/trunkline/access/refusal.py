"""How a request is turned away."""

from collections.abc import Sequence

Headers = Sequence[tuple[bytes, bytes]]


class Refusal(Exception):
    """Ends a request with an HTTP error. The text says why, and what to do."""

    def __init__(self, status: int, text: str, headers: Headers = ()) -> None:
        super().__init__(text)
        self.status = status
        self.headers = headers
