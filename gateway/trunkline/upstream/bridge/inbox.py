"""Takes what a server sends of its own accord, and passes it to whom it concerns."""

import asyncio
import math
import secrets
from collections.abc import Hashable
from typing import Any

from msgspec import UNSET, Struct

from trunkline.config.models import ServerConfig
from trunkline.core.call import Call, Client, Sink
from trunkline.observe.log import Allowance, logger
from trunkline.protocol import envelope
from trunkline.protocol.downgrade import downgrade_question
from trunkline.protocol.envelope import Message
from trunkline.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError, ServerFailure
from trunkline.protocol.questions import CAPABILITY_FOR, CapabilityMissing, check_capability
from trunkline.protocol.revisions import RELATED_TASK, SEVERITY
from trunkline.protocol.wire import Fields, fields_of, text_of, value_of
from trunkline.upstream.bridge.attribution import can_ask, likeliest
from trunkline.upstream.bridge.calls import CallsInFlight
from trunkline.upstream.bridge.elicitations import Elicitations
from trunkline.upstream.bridge.question_turns import QuestionTurns
from trunkline.upstream.bridge.tasks import Tasks
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.list_sync import ListSync
from trunkline.upstream.runtime import Runtime
from trunkline.upstream.subscriptions import FAMILIES, RESOURCES, TASKS, Subscriptions
from trunkline.util import clock
from trunkline.util.tasks import BackgroundTasks, wait_for_all

_MOST_QUESTIONS = 4096
_ASKS_WITHIN = 1.0
# After a question outside any call, the seconds for which others are not put down to a running call either.
_UNPROMPTED_FOR = 600
_UNANSWERED = "The client did not answer, and another client is waiting for its turn."
_CHANGES = {f"notifications/{family}/list_changed": family for family in FAMILIES}


class _Question(Struct):
    """A server's request that waits for a client's answer."""

    client: Client
    call: Call | None
    # Whether the server itself tied it to `call`.
    certain: bool
    relay: asyncio.Task[None]
    # If the server wants to hear of the answer's progress: the token that the client has, and its own.
    tokens: tuple[str, Any] | None


class Inbox:
    """Routes one instance's notifications and questions."""

    def __init__(
        self,
        config: ServerConfig,
        runtime: Runtime,
        calls: CallsInFlight,
        tasks: Tasks,
        elicitations: Elicitations,
        lists: ListSync,
        subscriptions: Subscriptions,
    ) -> None:
        self._name = config.name
        self._runtime = runtime
        self._calls = calls
        self._tasks = tasks
        self._elicitations = elicitations
        self._lists = lists
        self._subscriptions = subscriptions
        self._is_common = runtime.has_users and config.scope == "shared"
        self.shares_roots = runtime.client_profile.single or bool(config.roots)
        # None where no question needs it: there is one client, or no question is ever relayed unlinked.
        has_several = not runtime.client_profile.single and config.scope != "session" and not self._is_common
        self.turns = (
            QuestionTurns(calls, self._withdraw, runtime.tool_habits, config.name) if has_several else None
        )
        self._unprompted_until = -math.inf
        self._relays = BackgroundTasks()
        self._open: dict[Any, _Question] = {}
        self._warnings = Allowance(1)
        # Set while the server is without roots, because it asked when no client could be asked.
        self.missed_roots = False
        self._roots_relay: asyncio.Future[asyncio.Task[None]] | None = None

    def hear(self, connection: Connection, message: Message, origin: Pending | None) -> None:
        assert message.method is not None
        params = message.params or {}
        if message.id is UNSET:
            self._notice(connection, message.method, params, origin)
        elif message.method == "ping":
            connection.post(envelope.reply(message.id, {}))
        else:
            try:
                self._question(connection, message.id, message.method, params, origin)
            except RpcError as error:
                connection.post(envelope.refusal(message.id, error))

    def check_for_missed_changes(self) -> None:
        self._lists.read_announced_tools()

    def _notice(self, connection: Connection, method: str, params: Fields, origin: Pending | None) -> None:
        if method in _CHANGES:
            self._runtime.events.results_outdated(self._name)
            self._lists.changed(_CHANGES[method])
        elif method == "notifications/resources/updated":
            self._runtime.events.results_outdated(self._name)
            self._subscriptions.deliver(RESOURCES, method, params)
        elif method == "notifications/tasks":
            self._subscriptions.deliver(TASKS, method, params)
        elif method == "notifications/subscriptions/acknowledged":
            self._subscriptions.acknowledged(params)
        elif method == "notifications/cancelled":
            self._cancelled(connection, value_of(params.get("requestId")))
        elif method == "notifications/tasks/status":
            self._task_status(method, params)
        elif method == "notifications/progress":
            self._tell(method, *self._tasks.progress(params))
        elif method == "notifications/elicitation/complete":
            self._tell(method, *self._elicitations.completed(params))
        else:
            client, _, sink = self._addressee(connection, params, origin)
            if client and sink and (method != "notifications/message" or _wants_log(client, params)):
                sink.notify(method, self._tasks.expose_related(params, client.user))

    def _task_status(self, method: str, params: Fields, *, may_wait: bool = True) -> None:
        tasks = self._tasks
        if owner := tasks.owners.get(text_of(params.get("taskId")) or ""):
            self._tell(method, owner, tasks.expose(params, owner.user))
        elif may_wait:
            # It may have come in one read with the reply that announces the task.
            asyncio.get_running_loop().call_soon(lambda: self._task_status(method, params, may_wait=False))

    def _tell(self, method: str, client: Client | None, params: Fields) -> None:
        """Send a notice that only the legacy era has, and that belongs to none of the client's calls."""
        if client and not client.modern and (sink := self._way_to(client)[1]):
            sink.notify(method, self._tasks.expose_related(params, client.user))

    def _cancelled(self, connection: Connection, id: Any) -> None:
        if not isinstance(id, int | float | str):
            return
        if question := self._open.get((connection, id)):
            question.relay.cancel()
        elif connection.modern and (request := connection.pending.get(id)):
            connection.fail(request, ServerFailure("it cancelled the request"))

    def _addressee(
        self, connection: Connection, params: Fields, origin: Pending | None
    ) -> tuple[Client | None, Call | None, Sink | None]:
        if origin is not None and origin.call is not None:
            return origin.call.client, origin.call, origin.call.sink
        if owner := self._tasks.owner_of_related(params):
            return owner, *self._way_to(owner)
        at_work = connection.lingering()
        at_work |= {client.identity: client for client in self._tasks.clients_at_work()}
        at_work |= {call.client.identity: call.client for call in self._calls.running()}
        if not at_work:
            default_client = self._default_client()
            return default_client, None, default_client.sink if default_client else None
        if len(at_work) == 1:
            [client] = at_work.values()
            call, sink = self._way_to(client)
            return call.client if call else client, call, sink
        if self._warnings.take():
            logger.warning(
                "%s: cannot tell which of several clients a question or log line is for."
                ' A narrower `scope`, such as "session", gives each its own instance.',
                self._name,
            )
        return None, None, None

    def _default_client(self) -> Client | None:
        """Return the client that gets what the server says outside any call."""
        if self._runtime.client_profile.single:
            return self._runtime.client_profile.client
        return None if self._is_common else self._calls.only_client

    def check_roots(self) -> None:
        if not self.shares_roots:
            raise RpcError(METHOD_NOT_FOUND, 'This server gets no roots unless its entry says "roots": true.')

    def _way_to(self, client: Client) -> tuple[Call | None, Sink | None]:
        call = likeliest(self._calls.running(), client)
        return call, call.sink if call else client.sink

    def _question(
        self, connection: Connection, id: Any, method: str, params: Fields, origin: Pending | None
    ) -> None:
        self._calls.mark_asked()
        certain = origin is not None and origin.call is not None
        if method not in CAPABILITY_FOR:
            single = self._runtime.client_profile.client
            if single is None or single.modern:
                raise RpcError(
                    METHOD_NOT_FOUND, f"Trunkline relays {method} only to legacy clients on stdio."
                )
        if self._is_common and not certain:
            raise RpcError(
                METHOD_NOT_FOUND, "This instance is shared between users, so it cannot ask any of them."
            )
        if len(self._open) >= _MOST_QUESTIONS:
            raise RpcError(INTERNAL_ERROR, f"{_MOST_QUESTIONS} questions are open already.")
        client, call, sink = self._addressee(connection, params, origin)
        if method == "roots/list":
            self.check_roots()
            self.missed_roots = sink is None or (call is not None and not can_ask(call))
        if self.turns and not certain and not self._tasks.owner_of_related(params):
            sink = sink if self._learn_from(self.turns, connection, method, call) else None
        if client is None or sink is None:
            raise RpcError(INTERNAL_ERROR, "Trunkline cannot tell which client this question is for.")
        if call and (state := self._calls.states.get(call)) and state.has_lost_turn:
            raise RpcError(INTERNAL_ERROR, _UNANSWERED)
        try:
            check_capability(client.capabilities, method, params)
        except CapabilityMissing as lack:
            if call in self._calls.states and (certain or len(self._calls.running()) == 1):
                self._calls.states[call].lacked = lack.required
            raise
        params = self._elicitations.expose(params, client)
        params = downgrade_question(method, params, connection.revision, client.revision)
        params = self._tasks.expose_related(params, client.user)
        tokens = None
        if "progressToken" in (meta := envelope.meta_of(params)):
            # Two servers may well choose the same token.
            tokens = secrets.token_hex(8), meta["progressToken"]
            params = {**params, "_meta": {**meta, "progressToken": tokens[0]}}
        relay = self._relays.start(
            self._relay(connection, id, client, None if certain else call, sink, method, params)
        )
        if method == "roots/list" and self._roots_relay and not self._roots_relay.done():
            self._roots_relay.set_result(relay)
        question = _Question(client, call, certain, relay, tokens)
        self._track(connection, id, question, origin if certain else client.identity)

    def _learn_from(
        self, turns: QuestionTurns, connection: Connection, method: str, call: Call | None
    ) -> bool:
        """Note what a question that names no call shows of the server, and tell whether it may be relayed."""
        # Servers ask for roots when they start and when told to, whatever tool is running.
        if method == "roots/list" and (self._roots_relay is not None or not self._calls.running()):
            return True
        if call is None:
            turns.suspect_all()
            if not (self._calls.running() or connection.lingering() or self._tasks.running):
                self._unprompted_until = clock.now() + _UNPROMPTED_FOR
            return True
        may_be_left_over = clock.now() < self._unprompted_until
        if may_be_left_over and not (self._calls.only_client or turns.is_known_to_ask(call)):
            # It may be left over from another client's finished call.
            return False
        if turns.suspects_abandoned_call(call):
            turns.suspect_all()
            return False
        turns.asked(call, method)
        return True

    def answer_progresses(self, client: Client, params: Fields) -> None:
        """Relay a client's progress, if it is on a question that this server has put to them."""
        token = text_of(params.get("progressToken"))
        for (connection, _), question in self._open.items():
            if (
                question.tokens
                and question.tokens[0] == token
                and question.client.identity == client.identity
            ):
                notice = {**params, "progressToken": question.tokens[1]}
                connection.post(envelope.notification("notifications/progress", notice))

    async def offer_roots(self, connection: Connection, call: Call) -> None:
        """Have the server ask for roots again and get them, before it runs a call that may depend on them."""
        if not can_ask(call) or "roots" not in call.client.capabilities:
            return
        self.missed_roots = False
        asked = self._roots_relay = asyncio.get_running_loop().create_future()
        connection.post(envelope.notification("notifications/roots/list_changed", {}))
        await wait_for_all([asked], _ASKS_WITHIN)
        self._roots_relay = None
        if asked.done():
            await wait_for_all([asked.result()])

    def _track(self, connection: Connection, id: Any, question: _Question, waiting: Hashable) -> None:
        self._open[connection, id] = question

        def count(change: int) -> None:
            self._calls.count_question(question.call, change)
            connection.paused[waiting] += change

        def closed(_: object) -> None:
            self._open.pop((connection, id), None)
            count(-1)
            if not connection.paused[waiting]:
                del connection.paused[waiting]

        count(1)
        question.relay.add_done_callback(closed)

    async def _relay(
        self,
        connection: Connection,
        id: Any,
        client: Client,
        call: Call | None,
        sink: Sink,
        method: str,
        params: Fields,
    ) -> None:
        try:
            answer = await sink.ask(method, params)
        except RpcError as error:
            connection.post(envelope.refusal(id, error))
            return
        if self.turns and call:
            await self.turns.before_answer(call)
        if RELATED_TASK in (meta := fields_of(answer.get("_meta"))):
            answer["_meta"] = self._tasks.restore_related(meta, client.user)
        connection.post(envelope.reply(id, answer))

    def abandoned(self, call: Call) -> None:
        """A call was cancelled or timed out: withdraw the questions that nobody can be waiting for now."""
        if not self._open:
            return
        has_others = likeliest(self._calls.running(), call.client) is not None
        for (connection, id), question in self._open.items():
            if question.call is None or question.client.identity != call.client.identity:
                continue
            if question.call is call if question.certain else not has_others:
                _refuse(connection, id, question, "The call was cancelled.")

    def _withdraw(self, identity: Hashable) -> None:
        """End the turn of a client that does not answer."""
        for (connection, id), question in self._open.items():
            if question.client.identity == identity:
                if question.call and (state := self._calls.states.get(question.call)):
                    state.has_lost_turn = True
                _refuse(connection, id, question, _UNANSWERED)

    async def detach(self) -> None:
        if self.turns:
            self.turns.forget_abandoned_calls()
        if self._calls.forget_writes():
            # The server may have held what was written in memory alone.
            self._runtime.events.results_outdated(self._name)
        await self._relays.close()


def _refuse(connection: Connection, id: Any, question: _Question, reason: str) -> None:
    # A relay that has ended, or is ending, has left the server its one answer.
    if not question.relay.cancelling() and question.relay.cancel():
        connection.post(envelope.refusal(id, RpcError(INTERNAL_ERROR, reason)))


def _wants_log(client: Client, params: Fields) -> bool:
    if client.log_level is None:
        return not client.modern
    return SEVERITY.get(text_of(params.get("level")) or "", len(SEVERITY)) >= SEVERITY[client.log_level]
