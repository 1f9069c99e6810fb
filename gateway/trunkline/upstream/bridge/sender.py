"""Sends calls to one instance of a server, in the era that the server speaks."""

import asyncio
from collections.abc import Awaitable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from trunkline.config.models import ServerConfig
from trunkline.core.call import Call, Client
from trunkline.protocol import envelope, revisions
from trunkline.protocol.errors import (
    HEADER_MISMATCH,
    URL_ELICITATION_REQUIRED,
    NotDelivered,
    RouteOutdated,
    RpcError,
    ServerFailure,
    drop_tracebacks,
)
from trunkline.protocol.headers import Mirrors, find_mirrors, mirror
from trunkline.protocol.names import tag_of
from trunkline.protocol.questions import (
    gives_roots,
    missing_capability,
    needs_input,
)
from trunkline.protocol.revisions import SEVERITY, TASKS_EXTENSION
from trunkline.protocol.wire import Fields, fields_of, text_of, value_of
from trunkline.upstream.bridge.attribution import CallState, tool_of
from trunkline.upstream.bridge.call_window import CallWindow
from trunkline.upstream.bridge.calls import CallsInFlight
from trunkline.upstream.bridge.elicitations import Elicitations
from trunkline.upstream.bridge.inbox import Inbox
from trunkline.upstream.bridge.open_rounds import OpenRounds
from trunkline.upstream.bridge.rounds import in_rounds
from trunkline.upstream.bridge.tasks import Tasks
from trunkline.upstream.connection import Connection
from trunkline.upstream.handshake import modern_meta
from trunkline.upstream.list_sync import ListSync
from trunkline.upstream.runtime import Runtime
from trunkline.upstream.subscriptions import Subscriptions
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict
from trunkline.util.tasks import BackgroundTasks, wait_for_all

_MOST_WINDOWS = 10_000
# Where nobody has asked for sharing, an agent's usual handful of parallel calls goes out at once.
_FAN_OUT = 16
# Some servers ignore a second `initialize`.
_SECOND_INITIALIZE_WAIT = 2.0


class ConnectionSource(Protocol):
    """Keeps the server running."""

    @property
    def connection(self) -> Connection | None:
        """The live connection, if the server is ready."""

    async def ready(self, timeout: float | None) -> Connection:
        """Start the server if need be, and wait for it. Raises `NotDelivered`."""


class CallSender:
    """Sends an instance's calls, and owns what ties the server's own messages back to them."""

    def __init__(
        self,
        config: ServerConfig,
        runtime: Runtime,
        server: ConnectionSource,
        lists: ListSync,
        subscriptions: Subscriptions,
    ) -> None:
        self._runtime = runtime
        self._server = server
        self._lists = lists
        self._log_level: str | None = None
        self._second_initialize: asyncio.Future[Fields] | None = None
        self._elicitations = Elicitations(tag_of(config.prefix))
        self.timeout = config.timeout or runtime.client_profile.default_timeout
        has_many = not runtime.client_profile.single
        self._windows = (
            BoundedDict[str, CallWindow](_MOST_WINDOWS) if has_many and config.scope == "shared" else None
        )
        # Without `auth` all clients are one user, with one instance. They take turns once there are two.
        self._awaits_second_client = has_many and config.scope == "user" and not runtime.has_users
        self._first_party: Hashable = None
        # Each of their tasks ends by itself once no call waits.
        self._new_window = partial(CallWindow, BackgroundTasks())
        self.calls = CallsInFlight()
        self.open_rounds = OpenRounds()
        self._is_child = config.command is not None
        self.tasks = Tasks(
            config.name,
            runtime.sealer,
            lambda: runtime.events.results_outdated(config.name),
            is_child=self._is_child,
        )
        self.inbox = Inbox(config, runtime, self.calls, self.tasks, self._elicitations, lists, subscriptions)

    async def request(self, call: Call) -> Fields:
        """Raises `RpcError` for the server's own errors, and `ServerFailure` when it gives no answer."""
        if self._second_initialize is not None:
            await self._await_second_initialize(self._second_initialize)
        state = self.calls.begin(call)
        turns, place, answered = self.inbox.turns, None, False
        try:
            connection = self._server.connection
            if connection is None or not self._lists.is_confirmed:
                state.is_running = False
                connection = await self._connect(call)
                state.start(clock.now())
            if turns and not connection.modern and not turns.is_clear(call):
                await turns.wait(call, state, connection)
            if self._awaits_second_client and (self.calls.only_client is None or self._first_party is None):
                self._count_client(call.client.party)
            if self._windows is not None:
                window = self._window_for(self._windows, call, state)
                user = call.client.party
                if not window.try_enter(user):
                    call.record.queued_as = user
                    await window.enter(user, connection, self.timeout)
                    call.record.queued_as = None
                    state.start(clock.now())
                window.sent(call, state.active)
                place = window, user
            try:
                result = await self._send(connection, call)
            except NotDelivered as failure:
                if not connection.ended.done():
                    raise
                drop_tracebacks(failure)
                result = await self._send(await self._connect(call), call)
            answered = True
            return self.tasks.expose_result(call, result)
        except RpcError as error:
            answered = True
            if error.code == URL_ELICITATION_REQUIRED:
                raise self._elicitations.expose_error(error, call.client) from None
            if state.lacked and call.client.modern:
                raise missing_capability(str(error), state.lacked, {"cause": error.fields}) from None
            raise
        finally:
            self.calls.end(call)
            if turns:
                turns.ended(call, state, answered)
            if place:
                place[0].leave(place[1], call, answered)
            if call.method == "tasks/result":
                self.tasks.claimed(call.target)
            if not answered:
                self.inbox.abandoned(call)

    def hold_calls_for(self, reply: asyncio.Future[Fields]) -> None:
        """Keep new calls back until the server has answered a second `initialize`, which it may refuse."""

        def release(_: object) -> None:
            if self._second_initialize is reply:
                self._second_initialize = None

        self._second_initialize = reply
        reply.add_done_callback(release)

    async def _await_second_initialize(self, reply: asyncio.Future[Fields]) -> None:
        await wait_for_all([reply], _SECOND_INITIALIZE_WAIT)
        if reply.done() and not reply.cancelled() and isinstance(reply.exception(), RpcError):
            # The pool replaces the instance in this turn of the loop.
            await asyncio.sleep(0)
            raise RouteOutdated

    def _count_client(self, party: Hashable) -> None:
        if self._first_party is None:
            self._first_party = party
        elif party != self._first_party:
            self._windows, self._awaits_second_client = BoundedDict(_MOST_WINDOWS), False
            self._new_window = partial(self._new_window, _FAN_OUT)

    def _window_for(self, windows: BoundedDict[str, CallWindow], call: Call, state: CallState) -> CallWindow:
        if (window := windows.get(tool := tool_of(call))) is None:
            window = windows[tool] = self._new_window()
        window.narrow_if_unused(state.active)
        return window

    async def _connect(self, call: Call) -> Connection:
        """Wait for the server, and check the call against the list that it gives now."""
        connection = await self._server.ready(self.timeout)
        await self._lists.confirm(call.route)
        return connection

    def reconfigure(self, config: ServerConfig) -> None:
        self.timeout = config.timeout or self._runtime.client_profile.default_timeout
        self._elicitations.retag(tag_of(config.prefix))

    def _send(self, connection: Connection, call: Call, is_prepared: bool = False) -> Awaitable[Fields]:
        if connection.modern:
            return self._send_modern(connection, call)
        if (call.client.log_level != self._log_level or self.inbox.missed_roots) and not is_prepared:
            return self._prepare_and_send(connection, call)
        if revisions.RELATED_TASK in call.meta:
            call.meta = self.tasks.restore_related(call.meta, call.client.user)
        request = connection.send(call.method, call.params, call.meta, self.timeout, call)
        if "task" in call.params:
            self.tasks.follow_progress(request.id, call)
        return connection.wait(request)

    async def _prepare_and_send(self, connection: Connection, call: Call) -> Fields:
        """Tell a legacy server first what a modern one would read in the call: the log level and roots."""
        if call.client.log_level != self._log_level:
            await self.want_logs(call.client)
        if self.inbox.missed_roots:
            await self.inbox.offer_roots(connection, call)
        return await self._send(connection, call, is_prepared=True)

    def _send_modern(self, connection: Connection, call: Call) -> Awaitable[Fields]:
        client = call.client
        if "inputResponses" in call.params and gives_roots(call.params):
            self.inbox.check_roots()
        # Legacy tasks are another protocol, and a server without them runs the call as it is.
        call.params.pop("task", None)
        capabilities = self.passed_on(client.capabilities, tasks=client.modern)
        meta = {**call.meta, **modern_meta(capabilities, client.info)}
        if level := _level_for(client):
            meta[revisions.LOG_LEVEL] = level

        if not client.modern or call.record.suspended:
            return in_rounds(call, capabilities, partial(self._send_round, connection, call, meta))
        return self._send_round(connection, call, meta, call)

    async def _send_round(self, connection: Connection, call: Call, meta: Fields, round: Call) -> Fields:
        if round.route and round.route.mirrors:
            round = round.but(mirrored=_mirrored(round, round.route.mirrors))
        try:
            result = await connection.wait(
                connection.send(round.method, round.params, meta, self.timeout, round)
            )
        except RpcError as error:
            # The server has run nothing, and its schema may have changed.
            if error.code != HEADER_MISMATCH or (mirrors := await self._new_mirrors(round)) is None:
                raise
            round = round.but(mirrored=_mirrored(call, mirrors))
            result = await connection.wait(
                connection.send(round.method, round.params, meta, self.timeout, round)
            )
        finally:
            self.open_rounds.close(call)
        if needs_input(result):
            call.record.asked = True
            if (
                self._is_child
                and call.client.modern
                and not call.record.suspended
                and "requestState" in result
            ):
                self.open_rounds.open(call, result, self._runtime.config.limits.parked_for)
        return result

    async def _new_mirrors(self, call: Call) -> Mirrors | None:
        """Return the headers that a tool's schema calls for now, unless they are the ones that were sent."""
        if call.route is None or call.method != "tools/call":
            return None
        await self._lists.read("tools", anew=True)
        tools = self._lists.listing.items.get("tools") if self._lists.listing else None
        for tool in map(fields_of, tools.raws if tools else ()):
            if text_of(tool.get("name")) == call.target:
                mirrors = find_mirrors(value_of(tool.get("inputSchema")))
                return None if mirrors == call.route.mirrors else mirrors
        return None

    def notify(self, method: str, params: Fields) -> bool:
        """Send a notification, and tell whether it went: only a running legacy server takes any."""
        connection = self._server.connection
        if connection is None or connection.modern:
            return False
        connection.post(envelope.notification(method, params))
        return True

    def passed_on(self, capabilities: dict[str, Any], *, tasks: bool = True) -> dict[str, Any]:
        """Return the part of a client's capabilities that this server may use."""
        if "roots" in capabilities and not self.inbox.shares_roots:
            capabilities = {key: value for key, value in capabilities.items() if key != "roots"}
        if not tasks and TASKS_EXTENSION in (extensions := fields_of(capabilities.get("extensions"))):
            del extensions[TASKS_EXTENSION]
            capabilities = {**capabilities, "extensions": extensions}
        return capabilities

    async def want_logs(self, client: Client) -> None:
        """Have a legacy server log as much as its most curious client wants; the inbox filters for each."""
        level = _level_for(client)
        if level is None or level == self._log_level:
            return
        is_lower = self._log_level is None or SEVERITY[level] < SEVERITY[self._log_level]
        if is_lower or (self._runtime.client_profile.single and not client.modern):
            if client.log_level is None and self._log_level is None:
                return
            self._log_level = level
            if self._server.connection:
                await self.send_log_level(self._server.connection)

    async def send_log_level(self, connection: Connection) -> None:
        listing = self._lists.listing
        if (
            self._log_level
            and not connection.modern
            and listing
            and "logging" in listing.server_info.capabilities
        ):
            with suppress(RpcError, ServerFailure):
                await connection.wait(connection.send("logging/setLevel", {"level": self._log_level}, {}, 1))


def _mirrored(call: Call, mirrors: Mirrors) -> dict[str, str]:
    return {**call.mirrored, **mirror(mirrors, call.params.get("arguments"))}


def _level_for(client: Client) -> str | None:
    # A legacy client that has set no level gets everything, as it would from the server itself.
    return client.log_level or (None if client.modern else "debug")
