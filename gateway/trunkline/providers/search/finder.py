"""Searches each caller's view, by keywords at once and by meaning as soon as that is ready.

A view never changes, so it has one index, which goes when the view does. Keywords are indexed and scored in
turns with the loop's other work. The model runs in threads, and nobody waits for it to load.
"""

import asyncio
import threading
import weakref
from collections.abc import AsyncIterator, Hashable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import anyio
from msgspec import Raw

from trunkline.catalog.server_catalog import CatalogEntry
from trunkline.catalog.view import CatalogView
from trunkline.observe.log import logger
from trunkline.protocol.wire import fields_of, readable, value_of
from trunkline.providers.search.meanings import SentenceModel
from trunkline.providers.search.ranking import QUERY_CHARACTERS, ToolIndex
from trunkline.util import clock
from trunkline.util.fair_queue import FairQueue
from trunkline.util.turns import Turns

# How long after a view's first search the searches wait for its vectors. Kept ones take far less.
_WAIT_FOR_VECTORS = 1.0
# Seconds before a model that failed to load is tried again.
_RETRY = 300
_SEARCHES_AT_ONCE = 2


class SearchResult(NamedTuple):
    """The tools that a search found, best first."""

    entries: list[CatalogEntry]
    # How many of them have the query for their name.
    named: int
    ranking: str


class _ViewIndex:
    """What is known of one view so far."""

    def __init__(self, view: CatalogView) -> None:
        self.view = weakref.ref(view)
        self.entries = [entry for entry in view.in_order if not entry.route.has_client_rule]
        self.index = ToolIndex()
        self.has_keywords = asyncio.Event()
        self.embedding: asyncio.Event | None = None
        self.patient_until = 0.0
        self.matrix: Any = None


class ToolFinder:
    """Owns the indexes, and the sentence model if `searchModel` names one."""

    def __init__(self, turns: Turns, model_name: str | None) -> None:
        self.model_name = model_name
        self._turns = turns
        self._indexes: weakref.WeakKeyDictionary[CatalogView, _ViewIndex] = weakref.WeakKeyDictionary()
        self._model: SentenceModel | None = None
        self._next_load = float("-inf")
        self._one_batch = asyncio.Lock()
        self._searches = FairQueue(_SEARCHES_AT_ONCE)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    async def drained(self) -> None:
        """Wait for the indexes that searches are waiting for."""
        for known in list(self._indexes.values()):
            await known.has_keywords.wait()

    def load_model(self) -> None:
        """Start to load the model, unless that is done or under way."""
        if self.model_name and clock.now() >= self._next_load:
            self._next_load = float("inf")
            self._tasks.start_soon(self._load, self.model_name)

    async def find(self, view: CatalogView, query: str, limit: int, party: Hashable) -> SearchResult:
        self.load_model()
        if (known := self._indexes.get(view)) is None:
            known = self._indexes[view] = _ViewIndex(view)
            self._tasks.start_soon(self._index, known)
        await known.has_keywords.wait()
        if known.embedding is not None and known.matrix is None:
            with suppress(TimeoutError):
                async with clock.timeout(max(0, known.patient_until - clock.now())):
                    await known.embedding.wait()
        query = readable(query, QUERY_CHARACTERS).strip()
        await self._searches.enter(party)
        try:
            model, likeness = self._model if known.matrix is not None else None, []
            if model and query:
                likeness = await asyncio.to_thread(model.likeness, known.matrix, query)
            positions = await self._turns.run(known.index.search(query, limit, likeness))
        finally:
            self._searches.leave(party)
        entries = [known.entries[position] for position in positions]
        return SearchResult(entries, len(set(known.index.named(query))), "meaning" if model else "keywords")

    async def _index(self, known: _ViewIndex) -> None:
        await self._turns.run(known.index.build(plain_members(entry.modern) for entry in known.entries))
        known.has_keywords.set()
        self._start_embedding(known)

    async def _load(self, name: str) -> None:
        loaded: Future[SentenceModel] = Future()

        def load() -> None:
            try:
                loaded.set_result(SentenceModel(name))
            # No library here has an exception class that covers its failures.
            except Exception as error:
                loaded.set_exception(error)

        loaded.set_running_or_notify_cancel()
        # A daemon, since a download must not keep the gateway from ending.
        threading.Thread(target=load, name="search model", daemon=True).start()
        try:
            self._model = await asyncio.wrap_future(loaded)
        except Exception as error:
            self._next_load = clock.now() + _RETRY
            logger.warning(
                "searchModel: cannot load %s (%s), so search uses keywords only. It needs the `search`"
                " extra, and the folder or hub name of an ONNX model, such as Xenova/all-MiniLM-L6-v2.",
                name,
                error,
            )
            return
        logger.info("searchModel: %s is loaded", name)
        for known in list(self._indexes.values()):
            self._start_embedding(known)

    def _start_embedding(self, known: _ViewIndex) -> None:
        if self._model and known.entries and known.has_keywords.is_set() and known.embedding is None:
            known.embedding, known.patient_until = asyncio.Event(), clock.now() + _WAIT_FOR_VECTORS
            self._tasks.start_soon(self._embed, self._model, known, known.embedding)

    async def _embed(self, model: SentenceModel, known: _ViewIndex, done: asyncio.Event) -> None:
        tools, vectors = known.index.tools, list[bytes]()
        try:
            while len(vectors) < len(tools):
                if known.view() is None:
                    return
                async with self._one_batch:
                    vectors += await asyncio.to_thread(model.embed_batch, tools, len(vectors))
            known.matrix = await asyncio.to_thread(model.matrix, tools, vectors)
        except Exception as error:
            logger.warning("searchModel: the model failed (%s), so search uses keywords only.", error)
        finally:
            done.set()


def plain_members(definition: Raw) -> dict[str, Any]:
    """Decode a definition member by member, so that one which cannot be read costs only itself."""
    return {key: value_of(raw) for key, raw in fields_of(definition).items()}
