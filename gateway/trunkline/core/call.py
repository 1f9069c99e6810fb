"""The way of a call, as types.

A front turns a request into a `Call`. The call resolves to a `Route`, whose handler is a chain of
`Middleware` that ends in a `Backend`. Era and transport end at the two edges, so each step is written once.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from random import Random
from typing import Any, Protocol

from msgspec import Raw, Struct, structs

from trunkline.config.models import ServerConfig
from trunkline.core.caller import Caller
from trunkline.core.listing import BackendStatus, Freshness, Listing
from trunkline.core.redaction import Redaction
from trunkline.protocol.counting import TooManyValues
from trunkline.protocol.headers import Mirrors
from trunkline.protocol.names import tag_of
from trunkline.protocol.plain import to_plain
from trunkline.protocol.revisions import NEWEST_LEGACY
from trunkline.protocol.wire import Fields, encode, fields_of, readable, text_of

Handler = Callable[["Call"], Awaitable[Fields]]
# Runs once for each route. A step that has nothing to do there returns the handler that it was given.
Middleware = Callable[["Route", Handler], Handler]
# A call's id is no secret, so it need not cost a system call.
_ids = Random()
_LONGEST_CLIENT_NAME = 200


class Sink(Protocol):
    """Sends progress, logs and questions to the client that made a call."""

    def notify(self, method: str, params: Fields) -> None:
        """Send a notification. Never blocks."""

    async def ask(self, method: str, params: Fields) -> Fields:
        """Put a question to the client and return the answer, or raise `RpcError`."""


class Client(Struct, eq=False):
    """A legacy session, or the sender of one modern request."""

    user: str
    # Equal only for requests that are certain to come from one client: a session, or the stdio front.
    identity: Hashable
    revision: str
    modern: bool
    capabilities: dict[str, Any]
    info: Any = None
    log_level: str | None = None
    # Reaches the client outside any call. Modern clients have no such way.
    sink: Sink | None = None
    _name: str | None = None

    @property
    def name(self) -> str:
        """What the program calls itself, or "". Read when it is first asked for."""
        if self._name is None:
            self._name = ""
            with suppress(TooManyValues):
                self._name = readable(text_of(fields_of(self.info).get("name")) or "", _LONGEST_CLIENT_NAME)
        return self._name

    def to_remember(self) -> "Client":
        """Return what may be kept after a request. A modern client's description can be of any size."""
        return Client(self.user, self.identity, self.revision, True, {}) if self.modern else self

    @property
    def party(self) -> Hashable:
        """Who takes turns with others. Without users, modern clients of one name count as one."""
        return self.user or (hash(encode(self.info)) if self.modern else self.identity)


class Route(Struct, eq=False):
    """Where calls go: one tool or prompt of a backend, or another of its methods."""

    method: str
    backend: "Backend"
    # The backend's own name for a tool or prompt. Empty for other methods.
    name: str = ""
    # That name in the merged catalog, which roles match at every endpoint.
    merged: str = ""
    raw_definition: Raw | None = None
    # The definition as the backend gave it, which a server that has just started may no longer give.
    source: Raw | None = None
    read_only: bool = False
    needs_task: bool = False
    # Whether the installed client has a rule for this tool, which it can only apply to a direct call.
    has_client_rule: bool = False
    mirrors: Mirrors = {}
    # Set by a step that may ask the client something, so that a modern client's call is made suspendable.
    may_ask: bool = False
    # The chain, built at the route's first call.
    handler: Handler | None = None

    @property
    def server(self) -> str:
        return self.backend.name

    @property
    def config(self) -> ServerConfig:
        return self.backend.config

    @property
    def definition(self) -> dict[str, Any]:
        """The tool or prompt as it is listed. Empty for other methods."""
        return {} if self.raw_definition is None else dict(to_plain(self.raw_definition))


class CallRecord(Struct, gc=False):
    """What the steps find out about a call. All copies of the call share it."""

    # The bytes of the request, all of which stay in memory for as long as any of its params does.
    size: int = 0
    # The name, URI or task id as the caller wrote it.
    name: str = ""
    server: str = ""
    cache_hit: bool = False
    # Whether it was handed to its server, and so may have had an effect.
    sent: bool = False
    # Whether a question may have shaped its result, which is then fit for no other caller.
    asked: bool = False
    # Whether the gateway holds it open across a modern client's rounds, so that its sink takes questions.
    suspended: bool = False
    # Whether this round has picked up a suspended call, which uses up its `requestState`.
    resumed: bool = False
    # While it waits for its turn at a server: the `Client.party` whose turn that is.
    queued_as: Hashable = None
    # Whether a modern client has come back from agreeing to open a page.
    visited: bool = False
    # What to blank in the reply. A backend that has credentials of its own puts them here before it sends.
    redaction: Redaction | None = None
    # The server, tool and arguments that the person has accepted, in case the call is resolved anew.
    confirmed: str = ""
    # For spans: "http" or "stdio", by which it came, and the id of its last request to its server.
    transport: str = ""
    request_id: int = 0
    _id: str = ""

    @property
    def id(self) -> str:
        """What the audit trail, the log and a trace call it. Made when it is first asked for."""
        if not self._id:
            self._id = _ids.getrandbits(64).to_bytes(8).hex()
        return self._id


class Call(Struct, eq=False):
    """One request, whatever era and transport it came by."""

    method: str
    # Without `_meta`. The `translate` step puts the server's own names here.
    params: Fields
    # `_meta`, without the keys that `client` stands for.
    meta: Fields
    client: Client
    sink: Sink
    caller: Caller
    record: CallRecord
    # The client's JSON-RPC id.
    id: Any = None
    # Set by the `resolve` step, with the backend's own name, URI or task id.
    route: Route | None = None
    target: str = ""
    # The `Mcp-Param-*` headers that a modern HTTP server is to get.
    mirrored: dict[str, str] = {}
    # Whether `mirrored` is what the client sent for this tool, and so has to agree with the arguments.
    client_mirrors: bool = False
    # Set by the cache, which drops a server's entries when a write goes out.
    on_sending: Callable[[], None] | None = None
    # The gateway's own tool that the client called to make this call, such as `call_tool`.
    via: str = ""

    @property
    def arguments(self) -> Any:
        """A tool's or prompt's arguments as plain values. The server gets them as they are left here."""
        arguments = self.params.get("arguments")
        if arguments is None or type(arguments) is Raw:
            plain = to_plain(arguments)
            arguments = self.params["arguments"] = {} if plain is None else plain
        return arguments

    @arguments.setter
    def arguments(self, arguments: Any) -> None:
        self.params["arguments"] = arguments

    def but(self, **changes: Any) -> "Call":
        return structs.replace(self, **changes)

    def sending(self) -> None:
        """A backend says so just before the call can have an effect."""
        self.record.sent = True
        if self.on_sending is not None:
            self.on_sending()


class CancelReason(str):
    """A client's reason for cancelling, as the message of the task's cancellation."""


class Backend(ABC):
    """Offers tools, prompts or resources: an MCP server, tool search, Python functions.

    `listing` and `request` are all that one needs. The other methods are for a backend whose lists take
    time to get, or that differs between callers.
    """

    # Whether its tools run other tools, whose results are in the caller's terms already.
    delegates = False
    # The request headers that its settings name, in lower case.
    header_names: tuple[str, ...] = ()
    # Whether its settings hold `${user}` or a header, so that even its lists are each caller's own.
    names_caller = False
    # Whether each session has its own state and lists.
    per_session = False
    # The tools that the gateway adds to its list, such as `connect`. No filter or role hides them.
    gateway_tools: tuple[Raw, ...] = ()

    def __init__(self, config: ServerConfig) -> None:
        self.name = config.name
        self._adopt(config)

    def _adopt(self, config: ServerConfig) -> None:
        self.config = config
        # The prefix as it goes before a URI.
        self.tag = tag_of(config.prefix)

    @abstractmethod
    def listing(self, caller: Caller) -> Listing | None:
        """Return what the caller is offered, without waiting. None if that is not known yet."""

    @abstractmethod
    def request(self, call: Call) -> Awaitable[Fields]:
        """Answer a call, or raise `RpcError`. Raises `ServerFailure` when there is no answer to be had."""

    def running(self) -> AbstractAsyncContextManager[None]:
        """Return the context in which it serves. Entering it must not wait for anything slow."""
        return nullcontext()

    def reconfigure(self, config: ServerConfig) -> bool:
        """Take edited settings, or return False to be replaced by a new backend."""
        return config == self.config

    async def drained(self) -> None:  # noqa: B027
        """Wait until the work that was begun is done, after the backend has left the config."""

    def expect(self, caller: Caller, kind: str, *, missed: bool = False) -> Awaitable[None] | None:
        """Return what a list should wait for, if anything. `missed` says that a name was not found in it."""
        return None

    def announced_change(self, caller: Caller) -> Awaitable[None] | None:
        """Return what to wait for if it has said that its tools have changed, and they are being read."""
        return None

    async def await_listing(self, caller: Caller, kind: str) -> None:  # noqa: B027
        """Wait for a first list for as long as a call may. Raises `NotDelivered` with the cause."""

    def renew_listing(self, caller: Caller) -> None:  # noqa: B027
        """Begin to read the lists anew, if the caller is shown those of an earlier run."""

    def with_gateway_tools(self, caller: Caller, own: Listing | None) -> Listing | None:
        """Add those of `gateway_tools` that the caller is offered. No pin concerns them."""
        return own

    def unlisted_route(self, caller: Caller, name: str) -> Route | None:
        """Return where to send a call for a tool or prompt under its prefix that the caller's list lacks."""
        return None

    def listed(self, caller: Caller, kind: str) -> Freshness:
        """Note that the caller is shown a list now, and so is to hear of its next change."""
        return Freshness()

    def is_up(self, caller: Caller) -> bool:
        return True

    def failure_for(self, caller: Caller) -> str | None:
        """Return why it does not work at present, in words that the caller may read."""
        return None

    def revision(self, caller: Caller) -> str:
        """Return the protocol revision that its results are in."""
        listing = self.listing(caller)
        return listing.server_info.revision if listing else NEWEST_LEGACY

    def may_ask(self, caller: Caller) -> bool:
        """Tell whether it may use `call.sink.ask` in the middle of a call."""
        return False

    def cache_key(self, caller: Caller) -> str:
        """Return a text that is equal for callers who get the same answers, on every replica."""
        return self.name if self.config.scope == "shared" else f"{self.name}\n{caller.user}"

    async def watch(self, caller: Caller, uri: str, seconds: float) -> None:  # noqa: B027
        """See to it that the cache hears of changes to a resource, for at least `seconds` more."""

    def end_session(self, session: str) -> None:  # noqa: B027
        """Drop what belongs to a session that has ended."""

    def end_user(self, user: str) -> None:  # noqa: B027
        """Drop what belongs to a user who has lost their access."""

    def restart(self) -> None:  # noqa: B027
        """Start afresh for new calls, and let the work that was begun finish."""

    def status(self) -> BackendStatus:
        return BackendStatus("ready", instances=1)
