"""The clients that want to hear of changes: to lists, to resources, to tasks."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.tasks import TaskRoutes
from trunkline.catalog.translation import translating_errors
from trunkline.catalog.uris import Uris
from trunkline.core.caller import Caller
from trunkline.protocol.errors import LimitReached, RpcError
from trunkline.protocol.wire import Fields, text_of
from trunkline.upstream.instance import Instance
from trunkline.upstream.pool import InstancePool
from trunkline.upstream.subscriptions import RESOURCES, Subscriber
from trunkline.util.tasks import BackgroundTasks

MOST_TOPICS = 10_000


@dataclass(slots=True)
class _Topic:
    server: InstancePool
    instance: Instance
    original: str
    subscriber: Subscriber


@dataclass(slots=True, eq=False)
class Listener:
    """A legacy session, or one modern listen request."""

    caller: Caller
    notify: Callable[[str, Fields], None]
    families: tuple[str, ...]
    # By kind and exposed name.
    topics: dict[tuple[str, str], _Topic] = field(default_factory=dict)


class SubscriptionHub:
    def __init__(self, catalog: Catalog, uris: Uris, tasks: TaskRoutes) -> None:
        self._catalog = catalog
        self._uris = uris
        self._tasks = tasks
        self._listeners: set[Listener] = set()
        self._moves = BackgroundTasks()

    def join(self, listener: Listener) -> None:
        self._listeners.add(listener)

    def leave(self, listener: Listener) -> None:
        self._listeners.discard(listener)
        for kind, exposed in list(listener.topics):
            self.unsubscribe(listener, kind, exposed)

    def announce(self, families: Iterable[str], source: Instance | None = None) -> None:
        """Tell of changed lists: everyone, or those who are shown the lists of `source`."""
        server = self._catalog.servers.get(source.config.name) if source else None
        for listener in self._listeners:
            caller = listener.caller
            if source is None or (server and caller.sees(server.name) and server.shown_to(caller) is source):
                for family in families:
                    if family in listener.families:
                        listener.notify(f"notifications/{family}/list_changed", {})

    def announce_to(self, users: Collection[str]) -> None:
        """Tell these users' clients that all their lists may have changed."""
        for listener in self._listeners if users else ():
            if listener.caller.user in users:
                for family in listener.families:
                    listener.notify(f"notifications/{family}/list_changed", {})

    async def subscribe(self, listener: Listener, kind: str, exposed: str) -> None:
        if (kind, exposed) in listener.topics:
            return
        if len(listener.topics) >= MOST_TOPICS:
            raise LimitReached(f"A client can hold {MOST_TOPICS} subscriptions at most.")
        caller = listener.caller
        if kind == RESOURCES:
            found = await self._uris.locate(caller, exposed)
            server, original = found.server, found.original
        else:
            server, original = self._tasks.locate(caller, exposed)

        def expose(uri: str) -> str:
            return exposed if uri == original else self._uris.expose(caller, server, uri)

        def subscriber(method: str, params: Fields) -> None:
            if kind != RESOURCES:
                listener.notify(method, self._tasks.translate_state(params, caller, server, instance))
            elif self._uris.may_read(listener.caller, server, uri := text_of(params.get("uri")) or ""):
                listener.notify(method, {**params, "uri": expose(uri)})

        with translating_errors(server, expose):
            instance = server.instance_for(caller)
            await instance.lifecycle.ready(instance.timeout)
            await instance.subscriptions.add(kind, original, subscriber)
        if listener not in self._listeners or (kind, exposed) in listener.topics:
            instance.subscriptions.remove(kind, original, subscriber)
        else:
            listener.topics[kind, exposed] = _Topic(server, instance, original, subscriber)

    def unsubscribe(self, listener: Listener, kind: str, exposed: str) -> None:
        if topic := listener.topics.pop((kind, exposed), None):
            topic.instance.subscriptions.remove(kind, topic.original, topic.subscriber)

    def follow_reload(self) -> None:
        """Move subscriptions from servers that were replaced to their successors."""
        for listener in self._listeners:
            for (kind, exposed), topic in list(listener.topics.items()):
                if self._catalog.servers.get(topic.server.name) is not topic.server:
                    self.unsubscribe(listener, kind, exposed)
                    self._moves.start(self.try_to_subscribe(listener, kind, exposed))

    async def try_to_subscribe(self, listener: Listener, kind: str, exposed: str) -> None:
        with suppress(RpcError):
            await self.subscribe(listener, kind, exposed)

    async def close(self) -> None:
        await self._moves.close()
