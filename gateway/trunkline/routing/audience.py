"""The clients that want to hear of changes: to lists, to resources, to tasks."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from trunkline.protocol.errors import LimitReached, RpcError
from trunkline.protocol.wire import Fields, text_of
from trunkline.routing.catalog import Catalog
from trunkline.routing.results import presenting_errors
from trunkline.routing.tasks import TaskRoutes
from trunkline.routing.uris import Uris
from trunkline.routing.viewer import Viewer
from trunkline.upstream.background import Background
from trunkline.upstream.instance import Instance
from trunkline.upstream.server import Server
from trunkline.upstream.subscriptions import RESOURCES, Subscriber

MOST_TOPICS = 10_000


@dataclass(slots=True)
class _Topic:
    server: Server
    instance: Instance
    original: str
    subscriber: Subscriber


@dataclass(slots=True, eq=False)
class Listener:
    """A legacy session, or one modern listen request."""

    viewer: Viewer
    notify: Callable[[str, Fields], None]
    families: tuple[str, ...]
    # By kind and exposed name.
    topics: dict[tuple[str, str], _Topic] = field(default_factory=dict)


class Audience:
    def __init__(self, catalog: Catalog, uris: Uris, tasks: TaskRoutes) -> None:
        self._catalog = catalog
        self._uris = uris
        self._tasks = tasks
        self._listeners: set[Listener] = set()
        self._moves = Background()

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
            viewer = listener.viewer
            if source is None or (server and viewer.sees(server) and server.shown_to(viewer) is source):
                for family in families:
                    if family in listener.families:
                        listener.notify(f"notifications/{family}/list_changed", {})

    async def subscribe(self, listener: Listener, kind: str, exposed: str) -> None:
        if (kind, exposed) in listener.topics:
            return
        if len(listener.topics) >= MOST_TOPICS:
            raise LimitReached(f"A client can hold {MOST_TOPICS} subscriptions at most.")
        viewer = listener.viewer
        if kind == RESOURCES:
            found = await self._uris.locate(viewer, exposed)
            server, original = found.server, found.original
        else:
            server, original = self._tasks.locate(viewer, exposed)

        def expose(uri: str) -> str:
            return exposed if uri == original else self._uris.expose(viewer, server, uri)

        def subscriber(method: str, params: Fields) -> None:
            if kind != RESOURCES:
                listener.notify(method, self._tasks.present_state(params, viewer, server, instance))
            elif self._uris.may_read(listener.viewer, server, uri := text_of(params.get("uri")) or ""):
                listener.notify(method, {**params, "uri": expose(uri)})

        with presenting_errors(server, expose):
            instance = server.instance_for(viewer)
            await instance.supervisor.ready(instance.timeout)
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
