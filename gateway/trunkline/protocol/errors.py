"""The ways a request can fail, and their JSON-RPC codes."""

from typing import Any, Self

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042
# Trunkline's own codes lie outside the range that JSON-RPC and MCP reserve.
LIMIT_REACHED = -31029
REFUSED = -31003


class RpcError(Exception):
    """A JSON-RPC error. `fields` is the error object, with whatever else its sender put there."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.fields: dict[str, Any] = {"code": code, "message": message}
        if data is not None:
            self.fields["data"] = data

    def but(self, **changes: Any) -> Self:
        """Return a copy with some fields replaced."""
        copy = Exception.__new__(type(self))
        copy.args, copy.code = self.args, changes.get("code", self.code)
        vars(copy).update({name: value for name, value in vars(self).items() if name != "code"})
        copy.fields = {**self.fields, **changes}
        return copy


class LimitReached(RpcError):
    """A refusal by one of the gateway's limits. Nothing was sent to a server."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        data = None if retry_after is None else {"retryAfterMs": round(retry_after * 1000)}
        super().__init__(LIMIT_REACHED, message, data)


class SessionRequired(RpcError):
    """A legacy request came without a session, and asks for something that needs one."""

    def __init__(self) -> None:
        text = "The Mcp-Session-Id header is missing. Send initialize first, and use the id it gives."
        super().__init__(INVALID_REQUEST, text)


class NotFound(RpcError):
    """There is no such thing, or none that this caller may use: the two must look alike."""


class Refused(RpcError):
    """A policy has turned a call down. For a tool, the text reaches the model as an `isError` result."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        """`cause` is recorded in place of a message that quotes arguments."""
        super().__init__(REFUSED, message)
        self.cause = cause or message


class ServerFailure(Exception):
    """A server gave no answer: it is down, too slow or unreadable. The text says why, without secrets."""

    # The part of the text that the server itself wrote.
    words = ""


class NotDelivered(ServerFailure):
    """A failure after which the request certainly did not run, so it may be sent again."""


class RouteOutdated(NotDelivered):
    """The server, or its definition of what was called, has changed since the call was resolved."""

    def __init__(self) -> None:
        super().__init__("it kept changing while the call waited for it; try again")


class Unsuited(ServerFailure):
    """The server cannot serve this client, though it may serve others."""


class TurnMissed(NotDelivered, Unsuited):
    """A call has waited too long behind its own user's other calls."""


def unreadable_reply(problem: RpcError) -> ServerFailure:
    """A reply for which its caller had no room may well fit another's."""
    kind = Unsuited if problem.code == LIMIT_REACHED else ServerFailure
    return kind(f"its reply cannot be read: {problem}")


class ServerDown(NotDelivered):
    """The name that was asked for belongs under a server that cannot say what it has."""

    def __init__(self, server: str, failure: NotDelivered) -> None:
        super().__init__(*failure.args)
        self.server = server


def failure_text(server: str, failure: ServerFailure) -> str:
    return f'The server "{server}" failed: {str(failure).rstrip(".")}.'


def drop_tracebacks(error: BaseException | None) -> None:
    """Drop the tracebacks of an error that has been dealt with.

    Their frames hold the call's payload, and through a future the error itself. Such a cycle would
    wait for the collector, which counts objects and not megabytes.
    """
    while error is not None:
        error.__traceback__ = None
        error = error.__context__
