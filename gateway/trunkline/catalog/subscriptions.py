"""The clients that want to hear of changes: to lists, to resources, to tasks."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import Struct

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.tasks import TaskRoutes
from trunkline.catalog.uris import Uris
from trunkline.core.call import Backend
from trunkline.core.caller import Caller
from trunkline.core.quotas import Claim, UserQuotas
from trunkline.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    LimitReached,
    RouteOutdated,
    RpcError,
    ServerFailure,
    failure_text,
)
from trunkline.protocol.links import rewrite_error, rewrite_task
from trunkline.protocol.wire import Fields, text_of
from trunkline.upstream.backend import McpBackend
from trunkline.upstream.instance import Instance
from trunkline.upstream.subscriptions import RESOURCES, Subscriber
from trunkline.util.tasks import BackgroundTasks

MOST_TOPICS = 10_000


class _Topic(Struct):
    """One subscription, and the instance that holds it."""

    backend: Backend
    instance: Instance
    original: str
    subscriber: Subscriber
    claim: Claim


class Listener(Struct, eq=False):
    """A legacy session, or one modern listen request."""

    caller: Caller
    notify: Callable[[str, Fields], None]
    families: tuple[str, ...]
    # By kind and exposed name.
    topics: dict[tuple[str, str], _Topic] = {}


class SubscriptionHub:
    """Passes list changes and updates from backends to the listeners that may hear them."""

    def __init__(self, catalog: Catalog, uris: Uris, tasks: TaskRoutes, quotas: UserQuotas) -> None:
        self._quotas = quotas
        self._catalog = catalog
        self._uris = uris
        self._tasks = tasks
        self._listeners: set[Listener] = set()
        self._by_user: dict[str, set[Listener]] = {}
        self._moves = BackgroundTasks()

    def join(self, listener: Listener) -> None:
        self._listeners.add(listener)
        self._by_user.setdefault(listener.caller.user, set()).add(listener)

    def leave(self, listener: Listener) -> None:
        self._listeners.discard(listener)
        (own := self._by_user.get(listener.caller.user, set())).discard(listener)
        if not own:
            self._by_user.pop(listener.caller.user, None)
        for kind, exposed in list(listener.topics):
            self.unsubscribe(listener, kind, exposed)

    def _listeners_of(self, user: str | None) -> Iterable[Listener]:
        return self._listeners if user is None else self._by_user.get(user, ())

    def announce(
        self, families: Iterable[str], concerns: Callable[[Caller], bool] = bool, user: str | None = None
    ) -> None:
        """Tell of changed lists: everyone, or the callers whom it `concerns`, of one `user` or of all."""
        for listener in self._listeners_of(user):
            if concerns(listener.caller):
                for family in families:
                    if family in listener.families:
                        listener.notify(f"notifications/{family}/list_changed", {})

    async def subscribe(
        self, listener: Listener, kind: str, exposed: str, *, is_move: bool = False, retries: int = 3
    ) -> None:
        """A subscription that moves is kept even while its new server fails to start."""
        if (kind, exposed) in listener.topics:
            return
        if len(listener.topics) >= MOST_TOPICS:
            raise LimitReached(f"A client can hold {MOST_TOPICS} subscriptions at most.")
        caller = listener.caller
        if kind == RESOURCES:
            found = await self._uris.locate(caller, exposed)
            backend, original = found.backend, found.original
        else:
            backend, original = self._tasks.locate(caller, exposed)
        if not isinstance(backend, McpBackend):
            raise RpcError(INVALID_PARAMS, "The server sends no updates for this.")

        def expose(uri: str) -> str:
            return exposed if uri == original else self._uris.expose(caller, backend, uri)

        def subscriber(method: str, params: Fields) -> None:
            if kind != RESOURCES:
                if instance.tasks.is_anothers(original, caller.user):
                    return
                listener.notify(
                    method, rewrite_task(instance.tasks.expose_state(params, caller.user), expose)
                )
            elif self._uris.may_read(listener.caller, backend, uri := text_of(params.get("uri")) or ""):
                listener.notify(method, {**params, "uri": expose(uri)})

        try:
            holder = None if kind == RESOURCES else backend.task_holder(caller, original, exposed)
            instance = holder or backend.pool.instance_for(caller)
            if is_move:
                instance.lifecycle.start()
            else:
                await instance.lifecycle.ready(instance.timeout)
            await instance.subscriptions.add(kind, original, subscriber)
        except RouteOutdated:
            if retries == 0:
                raise RpcError(INTERNAL_ERROR, failure_text(backend.name, RouteOutdated())) from None
            await self.subscribe(listener, kind, exposed, is_move=is_move, retries=retries - 1)
            return
        except ServerFailure as failure:
            raise RpcError(INTERNAL_ERROR, failure_text(backend.name, failure)) from None
        except RpcError as error:
            raise rewrite_error(error, expose) from None
        if listener not in self._listeners or (kind, exposed) in listener.topics:
            instance.subscriptions.remove(kind, original, subscriber)
            return
        claim = Claim(lambda reason: self.unsubscribe(listener, kind, exposed))
        try:
            self._quotas.of(caller.user).reserve(claim, len(exposed) + len(original))
        except LimitReached:
            instance.subscriptions.remove(kind, original, subscriber)
            raise
        listener.topics[kind, exposed] = _Topic(backend, instance, original, subscriber, claim)

    def unsubscribe(self, listener: Listener, kind: str, exposed: str) -> None:
        if topic := listener.topics.pop((kind, exposed), None):
            self._quotas.of(listener.caller.user).release(topic.claim)
            topic.instance.subscriptions.remove(kind, topic.original, topic.subscriber)

    def move_subscriptions(self, user: str | None = None) -> None:
        """Move subscriptions to resources from retired instances to their successors. Tasks stay behind."""
        for listener in self._listeners_of(user):
            for (kind, exposed), topic in list(listener.topics.items()):
                is_current = self._catalog.backends.get(topic.backend.name) is topic.backend
                if kind == RESOURCES and (topic.instance.is_retired or not is_current):
                    self.unsubscribe(listener, kind, exposed)
                    self._moves.start(self.try_to_subscribe(listener, kind, exposed, is_move=True))

    async def try_to_subscribe(
        self, listener: Listener, kind: str, exposed: str, *, is_move: bool = False
    ) -> None:
        with suppress(RpcError):
            await self.subscribe(listener, kind, exposed, is_move=is_move)

    async def close(self) -> None:
        await self._moves.close()
