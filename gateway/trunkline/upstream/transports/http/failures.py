"""The ways an HTTP request fails, with what later steps need to know as data."""

import time

from trunkline.protocol.errors import NotDelivered, RpcError, ServerFailure

# After so many seconds a call is let through, since a wrong clock or a slip must not end a server for good.
_LONGEST_PAUSE = 3600.0


class ConnectionDropped(ServerFailure):
    """The connection broke after the request was sent, so it may have run."""


class NotMcp(ServerFailure):
    """A response with a good status that is not what this transport expects. Another one may suit."""


class HttpStatusError(ServerFailure):
    """An HTTP error status. Its text has the server's own words first, and then the advice."""

    def __init__(
        self,
        status: int,
        reason: str,
        words: str = "",
        advice: str = "",
        *,
        retry_after: float | None = None,
        challenge: str | None = None,
        error: RpcError | None = None,
    ) -> None:
        super().__init__()
        self.status = status
        self.reason = reason
        self.words = words
        self.advice = advice
        # Seconds, from `Retry-After`.
        self.retry_after = retry_after
        # `WWW-Authenticate`.
        self.challenge = challenge
        # The JSON-RPC error in the body, whatever its id.
        self.error = error

    def __str__(self) -> str:
        text = f"it answered HTTP {self.status} {self.reason}".rstrip()
        text += f": {self.words}" if self.words else ""
        return f"{text.removesuffix('.')}; {self.advice}" if self.advice else text


class Unauthorized(HttpStatusError, NotDelivered):
    """HTTP 401."""


class RpcErrorWithStatus(RpcError):
    """A server's JSON-RPC error that came with an HTTP error status. It is relayed as it is."""

    def __init__(self, error: RpcError, failure: HttpStatusError) -> None:
        super().__init__(error.code, str(error))
        self.fields = error.fields
        self.failure = failure


def http_failure_in(error: BaseException) -> HttpStatusError | None:
    """Return the error status that a failure came with, if any."""
    failure = error.failure if isinstance(error, RpcErrorWithStatus) else error
    return failure if isinstance(failure, HttpStatusError) else None


def status_of(error: BaseException) -> int:
    """Return the error status that a failure came with, or 0."""
    return failure.status if (failure := http_failure_in(error)) else 0


def is_transient(status: int) -> bool:
    """Tell whether a stream that was refused with this status may open later."""
    return status >= 500 or status in (409, 429)


def pause_asked_by(error: BaseException) -> float:
    """Return the seconds for which a server that is overloaded wants no calls, or 0."""
    if (failure := http_failure_in(error)) and (failure.status in (403, 429) or failure.status >= 500):
        return min(failure.retry_after or 0, _LONGEST_PAUSE)
    return 0


def seconds_until(date: str) -> float | None:
    """Read an HTTP date. Return None for anything else."""
    from email.utils import mktime_tz, parsedate_tz

    try:
        parsed = parsedate_tz(date)
        return None if parsed is None else mktime_tz(parsed) - time.time()
    except (ValueError, OverflowError, IndexError):
        return None
