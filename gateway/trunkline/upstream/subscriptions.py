"""Who wants to hear of which resource or task at one instance. Outlives the instance's restarts."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from trunkline.core.listing import ServerInfo
from trunkline.protocol.errors import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError, ServerFailure
from trunkline.protocol.revisions import SUBSCRIPTION_ID, WITH_TASKS
from trunkline.protocol.wire import Fields, fields_of, items_of, text_of, value_of
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.handshake import modern_meta
from trunkline.util import clock
from trunkline.util.tasks import BackgroundTasks, wait_for_all, wait_for_any

Subscriber = Callable[[str, Fields], None]

# The two kinds of topic, by their keys in a modern listen request.
RESOURCES = "resourceSubscriptions"
TASKS = "taskIds"
FAMILIES = ("tools", "prompts", "resources")
_TIMEOUT = 30.0
_ACKNOWLEDGEMENT = 1.0
# The seconds between attempts at a listen request that the server refuses.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class Subscriptions:
    """Keeps a server subscribed to the resources and tasks that anyone wants to hear of."""

    def __init__(self, on_gap: Callable[[list[str]], None]) -> None:
        """`on_gap` is called when notices may have been missed, with the families that were listened to."""
        self._topics: dict[str, dict[str, set[Subscriber]]] = {RESOURCES: {}, TASKS: {}}
        self._on_gap = on_gap
        self._connection: Connection | None = None
        self._families: list[str] = []
        self._tasks = BackgroundTasks()
        self._turn = asyncio.Lock()
        self._listen: Pending | None = None
        self._acknowledgements: dict[int, asyncio.Future[Fields]] = {}
        # The topics that the server left out when it acknowledged the listen request.
        self._declined: set[tuple[str, str]] = set()
        # The URIs to which a legacy server has confirmed a subscription.
        self._confirmed: set[str] = set()

    def __bool__(self) -> bool:
        return any(self._topics.values())

    async def attach(self, connection: Connection, server_info: ServerInfo) -> None:
        self._connection = connection
        self._families = [family for family in FAMILIES if server_info.offers(family, "listChanged")]
        if connection.modern:
            if not await self._try_to_listen():
                self._tasks.start(self._restore_listen())
        else:
            restoring = [
                self._tasks.start(self._try("resources/subscribe", uri)) for uri in self._topics[RESOURCES]
            ]
            await wait_for_all(restoring, _ACKNOWLEDGEMENT)

    async def detach(self) -> None:
        self._connection = self._listen = None
        self._confirmed.clear()
        await self._tasks.close()

    async def add(self, kind: str, name: str, subscriber: Subscriber) -> None:
        """Raises the server's own error if it refuses."""
        self._topics[kind].setdefault(name, set()).add(subscriber)
        try:
            if self._connection is None:
                return
            if self._connection.modern:
                await self._listen_anew()
                if (kind, name) in self._declined:
                    raise RpcError(INVALID_PARAMS, "The server sends no updates for this.")
            elif kind == RESOURCES and name not in self._confirmed:
                # Another subscriber's request may be under way, but that may yet fail or be cancelled.
                await self._request("resources/subscribe", name)
        except BaseException:
            self.remove(kind, name, subscriber)
            raise

    def remove(self, kind: str, name: str, subscriber: Subscriber) -> None:
        subscribers = self._topics[kind].get(name, set())
        subscribers.discard(subscriber)
        if subscribers or self._topics[kind].pop(name, None) is None or self._connection is None:
            return
        if self._connection.modern:
            self._tasks.start(self._try_to_listen())
        elif kind == RESOURCES:
            self._confirmed.discard(name)
            self._tasks.start(self._try("resources/unsubscribe", name))

    async def _request(self, method: str, uri: str) -> None:
        if connection := self._connection:
            await connection.wait(connection.send(method, {"uri": uri}, {}, _TIMEOUT))
            if method == "resources/subscribe" and uri in self._topics[RESOURCES]:
                self._confirmed.add(uri)

    async def _try(self, method: str, uri: str) -> None:
        # Someone may have come or gone since this was decided.
        if (uri in self._topics[RESOURCES]) == (method == "resources/subscribe"):
            with suppress(RpcError, ServerFailure):
                await self._request(method, uri)

    async def _listen_anew(self) -> None:
        """Replace the listen request if it no longer says what is wanted. The old one ends last."""
        async with self._turn:
            wanted: Fields = {f"{family}ListChanged": True for family in self._families}
            wanted |= {kind: sorted(names) for kind, names in self._topics.items() if names}
            connection, old = self._connection, self._listen
            if connection is None or wanted == (old.params["notifications"] if old else {}):
                return
            self._listen = await self._open(connection, wanted) if wanted else None
            if old is not None:
                connection.forget(old, "Replaced.")
                old.reply.cancel()

    async def _open(self, connection: Connection, wanted: Fields) -> Pending:
        meta = modern_meta(WITH_TASKS if TASKS in wanted else {})
        listen = connection.send("subscriptions/listen", {"notifications": wanted}, meta, None)
        acknowledged = self._acknowledgements[listen.id] = asyncio.get_running_loop().create_future()
        either = [acknowledged, listen.reply]
        try:
            await wait_for_any(either, _ACKNOWLEDGEMENT)
            if listen.reply.done() and isinstance(listen.reply.exception(), RpcError):
                listen.reply.result()
        except asyncio.CancelledError:
            connection.forget(listen, "No longer needed.")
            raise
        finally:
            del self._acknowledgements[listen.id]
        accepted = acknowledged.result() if acknowledged.done() else wanted
        self._declined = _topics_of(wanted) - _topics_of(accepted)
        connection.notices_resumed()
        listen.reply.add_done_callback(lambda _: self._ended(connection, listen))
        return listen

    def _ended(self, connection: Connection, listen: Pending) -> None:
        if not listen.reply.cancelled():
            listen.reply.exception()
        if listen is self._listen:
            self._listen = None
            connection.notices_stopped()
            self._tasks.start(self._restore_listen())

    async def _try_to_listen(self) -> bool:
        """Return False after a failure that may pass."""
        try:
            await self._listen_anew()
        except (RpcError, ServerFailure) as failure:
            if self._connection and self._listen is None:
                self._connection.notices_stopped()
            return isinstance(failure, RpcError) and failure.code == METHOD_NOT_FOUND
        return True

    async def _restore_listen(self) -> None:
        await clock.sleep(pause := _FIRST_PAUSE)
        while not await self._try_to_listen():
            await clock.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
        if self._listen is not None and not self._listen.reply.done():
            self._on_gap(self._families)

    def acknowledged(self, params: Fields) -> None:
        id = value_of(fields_of(params.get("_meta")).get(SUBSCRIPTION_ID))
        if isinstance(id, int) and (future := self._acknowledgements.get(id)) and not future.done():
            future.set_result(fields_of(params.get("notifications")))

    def deliver(self, kind: str, method: str, params: Fields) -> None:
        name = text_of(params.get("uri" if kind == RESOURCES else "taskId")) or ""
        meta = fields_of(params.get("_meta"))
        meta.pop(SUBSCRIPTION_ID, None)
        params = {**params, "_meta": meta} if meta else {key: params[key] for key in params if key != "_meta"}
        concerned: set[Subscriber] = set()
        for topic, subscribers in self._topics[kind].items():
            if name == topic or (kind == RESOURCES and _is_part(name, topic)):
                concerned |= subscribers
        for subscriber in concerned:
            subscriber(method, params)


def _topics_of(filter: Fields) -> set[tuple[str, str]]:
    return {(kind, text_of(name) or "") for kind in (RESOURCES, TASKS) for name in items_of(filter.get(kind))}


def _is_part(uri: str, whole: str) -> bool:
    return uri.startswith(whole) and (whole.endswith("/") or uri[len(whole)] in "/?#")
