"""Takes what a server sends of its own accord, and passes it to whom it concerns."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from trunkline.observe.log import Allowance, logger
from trunkline.protocol import envelope
from trunkline.protocol.call import Call, Client, Sink
from trunkline.protocol.downgrade import downgrade_question
from trunkline.protocol.envelope import Message
from trunkline.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError, ServerFailure
from trunkline.protocol.questions import CAPABILITY_FOR, check_capability
from trunkline.protocol.revisions import SEVERITY
from trunkline.protocol.wire import Fields, text_of, value_of
from trunkline.upstream.attribution import likeliest, sole_identity
from trunkline.upstream.background import Background
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.subscriptions import FAMILIES, RESOURCES, TASKS

if TYPE_CHECKING:
    from trunkline.upstream.instance import Instance

_MOST_QUESTIONS = 4096
_ELICITATIONS_REMEMBERED = 1000
_CHANGES = {f"notifications/{family}/list_changed": family for family in FAMILIES}


@dataclass(slots=True)
class _Question:
    client: Client
    call: Call | None
    # Whether the server itself tied it to `call`.
    certain: bool
    relay: asyncio.Task[None]


class Inbox:
    def __init__(self, instance: "Instance") -> None:
        self._instance = instance
        self._relays = Background()
        self._open: dict[Any, _Question] = {}
        self._elicitations: dict[str, Client] = {}
        self._warnings = Allowance(1)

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

    def _notice(self, connection: Connection, method: str, params: Fields, origin: Pending | None) -> None:
        instance = self._instance
        if method in _CHANGES:
            instance.outdate_results()
            instance.lists.changed(_CHANGES[method])
        elif method == "notifications/resources/updated":
            instance.outdate_results()
            instance.subscriptions.deliver(RESOURCES, method, params)
        elif method == "notifications/tasks":
            instance.subscriptions.deliver(TASKS, method, params)
        elif method == "notifications/subscriptions/acknowledged":
            instance.subscriptions.acknowledged(params)
        elif method == "notifications/cancelled":
            self._cancelled(connection, value_of(params.get("requestId")))
        elif method == "notifications/tasks/status":
            owner = instance.tasks.owners.get(text_of(params.get("taskId")) or "")
            if owner and (sink := self._way_to(owner)[1]):
                sink.notify(method, instance.tasks.expose(params, owner.user))
        elif method == "notifications/elicitation/complete":
            asked = self._elicitations.pop(text_of(params.get("elicitationId")) or "", None)
            if asked and not asked.modern and (sink := self._way_to(asked)[1]):
                sink.notify(method, params)
        else:
            client, _, sink = self._addressee(params, origin)
            if client and sink and (method != "notifications/message" or _wants_log(client, params)):
                sink.notify(method, instance.tasks.expose_related(params, client.user))

    def _cancelled(self, connection: Connection, id: Any) -> None:
        if not isinstance(id, int | float | str):
            return
        if question := self._open.get((connection, id)):
            question.relay.cancel()
        elif connection.modern and (request := connection.pending.get(id)):
            connection.fail(request, ServerFailure("it cancelled the request"))

    def _addressee(
        self, params: Fields, origin: Pending | None
    ) -> tuple[Client | None, Call | None, Sink | None]:
        instance = self._instance
        if origin is not None and origin.call is not None:
            return origin.call.client, origin.call, origin.call.sink
        if owner := instance.tasks.owner_of_related(params):
            return owner, *self._way_to(owner)
        if not instance.calls:
            patron = instance.patron()
            return patron, None, patron.sink if patron else None
        if sole_identity(instance.calls) and (call := likeliest(instance.calls)):
            return call.client, call, call.sink
        if self._warnings.take():
            logger.warning(
                "%s: cannot tell which of several clients a question or log line is for."
                ' A narrower `scope`, such as "session", gives each its own instance.',
                instance.config.name,
            )
        return None, None, None

    def _way_to(self, client: Client) -> tuple[Call | None, Sink | None]:
        call = likeliest(self._instance.calls, client)
        return call, call.sink if call else client.sink

    def _question(
        self, connection: Connection, id: Any, method: str, params: Fields, origin: Pending | None
    ) -> None:
        instance = self._instance
        instance.questions += 1
        certain = origin is not None and origin.call is not None
        if method not in CAPABILITY_FOR and instance.site.sole is None:
            raise RpcError(METHOD_NOT_FOUND, f"Trunkline does not relay {method} to clients on HTTP.")
        if instance.is_common and not certain:
            raise RpcError(
                METHOD_NOT_FOUND, "This instance is shared between users, so it cannot ask any of them."
            )
        if len(self._open) >= _MOST_QUESTIONS:
            raise RpcError(INTERNAL_ERROR, f"{_MOST_QUESTIONS} questions are open already.")
        client, call, sink = self._addressee(params, origin)
        if client is None or sink is None:
            raise RpcError(INTERNAL_ERROR, "Trunkline cannot tell which client this question is for.")
        check_capability(instance.passed_on(client.capabilities), method, params)
        self.expect_completion(params, client)
        params = downgrade_question(method, params, connection.revision, client.revision)
        params = instance.tasks.expose_related(params, client.user)
        if call in instance.calls:
            instance.calls[call].questions += 1
        relay = self._relays.start(self._relay(connection, id, sink, method, params))
        self._track(
            connection, id, _Question(client, call, certain, relay), origin if certain else client.identity
        )

    def expect_completion(self, params: Fields, client: Client) -> None:
        """Remember who was sent to a web page, for the notice that they have finished there."""
        if (id := text_of(params.get("elicitationId"))) is not None:
            self._elicitations[id] = client
            if len(self._elicitations) > _ELICITATIONS_REMEMBERED:
                del self._elicitations[next(iter(self._elicitations))]

    def _track(self, connection: Connection, id: Any, question: _Question, waiting: Hashable) -> None:
        self._open[connection, id] = question
        self._instance.open_questions += 1
        connection.paused[waiting] += 1

        def closed(_: object) -> None:
            self._open.pop((connection, id), None)
            self._instance.open_questions -= 1
            connection.paused[waiting] -= 1
            if not connection.paused[waiting]:
                del connection.paused[waiting]

        question.relay.add_done_callback(closed)

    async def _relay(self, connection: Connection, id: Any, sink: Sink, method: str, params: Fields) -> None:
        try:
            connection.post(envelope.reply(id, await sink.ask(method, params)))
        except RpcError as error:
            connection.post(envelope.refusal(id, error))

    def abandoned(self, call: Call) -> None:
        """A call was cancelled or timed out: withdraw the questions that nobody can be waiting for now."""
        if not self._open:
            return
        has_others = likeliest(self._instance.calls, call.client) is not None
        for (connection, id), question in self._open.items():
            if question.call is None or question.client.identity != call.client.identity:
                continue
            if question.call is call if question.certain else not has_others:
                question.relay.cancel()
                connection.post(envelope.refusal(id, RpcError(INTERNAL_ERROR, "The call was cancelled.")))

    async def detach(self) -> None:
        await self._relays.close()


def _wants_log(client: Client, params: Fields) -> bool:
    if client.log_level is None:
        return not client.modern
    return SEVERITY.get(text_of(params.get("level")) or "", len(SEVERITY)) >= SEVERITY[client.log_level]
