"""The actor that keeps one instance running: starts it, restarts it after a crash, stops it when idle.

Each state has one activity, which ends by putting an event in the mailbox. The outside puts events there
too. The actor takes the first one for which `TRANSITIONS` has a row, cancels the activity, and enters the
next state. Any other event has been overtaken, and is dropped. Calls never pass through here: they read
`connection`, and wait in `ready` only when there is none.
"""

import asyncio
import random
import time
from contextlib import suppress
from enum import Enum, StrEnum, auto
from typing import Any, Protocol

import anyio
from anyio.abc import TaskGroup

from trunkline.config.errors import ConfigError
from trunkline.core.listing import Failure
from trunkline.observe.log import logger, redact
from trunkline.protocol.errors import NotDelivered, RouteOutdated, ServerFailure
from trunkline.upstream.connection import Connection
from trunkline.upstream.failure_text import report_internal_error
from trunkline.upstream.server_run import ServerRun
from trunkline.upstream.transports.http.failures import pause_asked_by
from trunkline.util import clock
from trunkline.util.tasks import alongside, cancel_once, wait_for_all


class State(StrEnum):
    """Where an instance is in its life."""

    STOPPED = auto()
    STARTING = auto()
    READY = auto()
    STOPPING = auto()
    BACKOFF = auto()
    CLOSED = auto()


class Event(Enum):
    """What has happened to an instance."""

    NEEDED = auto()
    GREETED = auto()
    FAILED = auto()
    IDLE = auto()
    GONE = auto()
    GONE_AFTER_FAILURE = auto()
    GONE_AFTER_FAILURES = auto()
    WAITED = auto()
    DISMISSED = auto()


TRANSITIONS: dict[tuple[State, Event], State] = {
    (State.STOPPED, Event.NEEDED): State.STARTING,
    (State.STARTING, Event.GREETED): State.READY,
    (State.STARTING, Event.FAILED): State.STOPPING,
    (State.READY, Event.FAILED): State.STOPPING,
    (State.READY, Event.IDLE): State.STOPPING,
    (State.STOPPING, Event.GONE): State.STOPPED,
    (State.STOPPING, Event.GONE_AFTER_FAILURE): State.STARTING,
    (State.STOPPING, Event.GONE_AFTER_FAILURES): State.BACKOFF,
    (State.BACKOFF, Event.WAITED): State.STARTING,
    (State.BACKOFF, Event.NEEDED): State.STARTING,
    (State.BACKOFF, Event.IDLE): State.STOPPED,
    **{(state, Event.DISMISSED): State.CLOSED for state in State if state is not State.CLOSED},
}

# An event that waits in the mailbox is not put there again, so this size is never exceeded.
_MAILBOX_SIZE = len(Event)
# A run this long wipes the record of earlier crashes.
_STABLE = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
# A remote server costs little to try, so a call may end its backoff after this long.
_REMOTE_PAUSE = 0.1
# How long the requests of a session that the server has forgotten get to find that out.
_LAST_REPLIES = 5.0
_STOPPED = "it has been stopped"


class Supervised(Protocol):
    """What the actor needs of its instance."""

    async def new_run(self) -> ServerRun:
        """Raises `ConfigError`."""

    async def attach(self, run: ServerRun) -> None:
        """Start the run and greet the server. Raises `ServerFailure`."""

    async def while_ready(self, run: ServerRun) -> None:
        """Do what is to be done for as long as the server is ready."""

    async def detach(self) -> None: ...

    def excuse_failure(self, run: ServerRun) -> bool:
        """Tell whether a failed start was the gateway's own doing, which the next will avoid."""

    async def record_failure(self) -> None: ...

    def stop_holding_lists(self) -> None: ...

    def is_needed(self) -> bool: ...

    def idle_in(self) -> float | None:
        """Return the seconds until the server may be stopped, or None if it is to run on."""


class Lifecycle:
    """One instance's state, and the only task that changes it."""

    def __init__(
        self, name: str, *, is_remote: bool, tells_output: bool, failure: Failure | None = None
    ) -> None:
        """`tells_output` lets callers read the server's last output, which is the operator's on a team."""
        self._tells_output = tells_output
        self.state = State.STOPPED
        self.connection: Connection | None = None
        self.run: ServerRun | None = None
        # Why the latest run failed, until another is ready.
        self.failure = failure
        # For the operator: it outlasts a restart, and holds the server's last output.
        self.last_failure = failure
        self.start_seconds: float | None = None
        self.closed = asyncio.Event()
        self._name = name
        self._is_remote = is_remote
        self._outbox, self._mailbox = anyio.create_memory_object_stream[Event](_MAILBOX_SIZE)
        self._posted: set[Event] = set()
        self._taken = Event.DISMISSED
        self._changed = asyncio.Event()
        self._idle_changed: asyncio.Future[None] | None = None
        self._crashes = 0
        # Until when the server has asked not to be greeted again.
        self._paused_until = 0.0
        self._has_reported = False
        self._entered = clock.now()
        self._reason: str | None = None
        self._is_dismissed = self._has_successor = False

    # For the outside

    @property
    def error(self) -> str | None:
        return self.failure.cause if self.failure else None

    @property
    def error_for_callers(self) -> str | None:
        if self.failure and self._tells_output:
            return self.failure.explain()
        # The words with which one user's call failed may quote its arguments.
        return (
            "its last call failed" if self.failure and self.failure is not self.last_failure else self.error
        )

    @property
    def is_starting(self) -> bool:
        return self.state is State.STARTING or Event.NEEDED in self._posted

    def start(self) -> None:
        if self.state is State.STOPPED:
            self._post(Event.NEEDED)

    def dismiss(self) -> None:
        """End the server for good. `closed` tells when it is gone."""
        self._is_dismissed = True
        self._post(Event.DISMISSED)

    def hand_over(self) -> None:
        """Send the calls that wait for a start, now or later, to the instance that has taken over."""
        self._has_successor = True
        self._wake()

    def reconsider_idle(self) -> None:
        if self._idle_changed and not self._idle_changed.done():
            self._idle_changed.set_result(None)

    async def ready(self, timeout: float | None) -> Connection:
        """Start the server if need be, and wait for it. Raises `NotDelivered`."""
        may_skip_backoff = self._is_remote
        try:
            async with clock.timeout(timeout):
                while self.connection is None or self.connection.ended.done():
                    if self._has_successor:
                        raise RouteOutdated
                    if self._is_dismissed:
                        raise NotDelivered(_STOPPED)
                    if self.state is State.BACKOFF and not self.is_starting:
                        if not may_skip_backoff or clock.now() < self._paused_until:
                            raise NotDelivered(self.error_for_callers)
                        if (early := self._entered + _REMOTE_PAUSE - clock.now()) > 0:
                            with suppress(TimeoutError):
                                await asyncio.wait_for(self._changed.wait(), early)
                            continue
                        self._post(Event.NEEDED)
                    may_skip_backoff = may_skip_backoff and not self.is_starting
                    self.start()
                    await self._changed.wait()
        except TimeoutError:
            raise NotDelivered(f"it timed out after {timeout:g} s (`timeout`) while starting") from None
        return self.connection

    async def settled(self) -> None:
        """Wait until the server is ready, has stopped, or keeps failing."""
        while (
            self.is_starting
            or self.state is State.STOPPING
            or (self.state is State.READY and (self.connection is None or self.connection.ended.done()))
        ):
            await self._changed.wait()

    def stderr(self) -> list[str]:
        return self.run.last_lines() if self.run else []

    def warn(self, text: str) -> None:
        tail = "".join(f" | {line}" for line in self.stderr())
        logger.warning("%s: %s%s", self._name, text, tail and f"; last output:{tail}")

    # The actor

    async def live(self, instance: Supervised) -> None:
        """Run until dismissed. The instance is a parameter, so that nothing here holds it afterwards."""
        try:
            async with anyio.create_task_group() as closing_runs:
                while self.state is not State.CLOSED:
                    async with alongside(self._act, instance, closing_runs):
                        following = await self._next_state()
                    self._enter(following)
                closing_runs.cancel_scope.cancel()
        finally:
            self._is_dismissed, self.connection = True, None
            self._enter(State.CLOSED)
            self._outbox.close()
            self._mailbox.close()
            instance.stop_holding_lists()
            with anyio.CancelScope(shield=True):
                if self.run:
                    await asyncio.gather(self.run.close(_STOPPED), instance.detach())
            self.run = None
            self.closed.set()

    def _post(self, event: Event) -> None:
        if event not in self._posted and self.state is not State.CLOSED:
            self._posted.add(event)
            self._outbox.send_nowait(event)

    async def _next_state(self) -> State:
        while (self.state, event := await self._mailbox.receive()) not in TRANSITIONS:
            self._posted.discard(event)
            self._wake()
        self._taken = event
        return TRANSITIONS[self.state, event]

    def _enter(self, state: State) -> None:
        self._posted.discard(self._taken)
        self.state, self._entered = state, clock.now()
        self.connection = self.run.connection if self.run and state is State.READY else None
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _act(self, instance: Supervised, closing_runs: TaskGroup) -> None:
        match self.state:
            case State.STOPPED:
                instance.stop_holding_lists()
            case State.STARTING | State.READY:
                self._post(await self._guarded(instance))
            case State.STOPPING:
                self._post(await self._stop(instance, closing_runs))
            case State.BACKOFF:
                self._post(await self._back_off(instance))

    async def _guarded(self, instance: Supervised) -> Event:
        """A task that dies here takes its run down, and leaves the gateway's other servers alone."""
        try:
            return await (self._start if self.state is State.STARTING else self._serve)(instance)
        except Exception as error:
            return self._failed(report_internal_error(self._name, error))

    def _failed(self, reason: str) -> Event:
        self._reason = reason
        return Event.FAILED

    async def _start(self, instance: Supervised) -> Event:
        self.run = self._reason = None
        try:
            run = self.run = await instance.new_run()
        except ConfigError as error:
            return self._failed(str(error))
        try:
            await cancel_once(instance.attach(run))
        except ServerFailure as failure:
            self._crashes -= instance.excuse_failure(run)
            if pause := pause_asked_by(failure):
                # A first failure would be tried again at once.
                self._paused_until, self._crashes = clock.now() + pause, max(self._crashes, 1)
            return self._failed(redact(str(failure), run.connection.secrets))
        self.failure, self.start_seconds = None, clock.now() - self._entered
        self._has_reported = False
        logger.info("%s: ready (protocol %s)", self._name, run.connection.revision)
        return Event.GREETED

    async def _serve(self, instance: Supervised) -> Event:
        assert self.run is not None
        ended = self.run.connection.ended
        async with alongside(instance.while_ready, self.run):
            while not ended.done() and ((left := instance.idle_in()) is None or left > 0):
                self._idle_changed = asyncio.get_running_loop().create_future()
                either: list[asyncio.Future[Any]] = [ended, self._idle_changed]
                with suppress(TimeoutError):
                    async with clock.timeout(left):
                        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            # No call may slip in between this decision and the transition.
            self.connection, reason = None, ended.result() if ended.done() else None
        if reason is None:
            # Stopping a server that answers nothing does not mend it.
            self.failure = self.run.connection.failure
        if reason is None or clock.now() - self._entered > _STABLE:
            self._crashes = 0
        return Event.IDLE if reason is None else self._failed(reason)

    async def _stop(self, instance: Supervised, closing_runs: TaskGroup) -> Event:
        run, reason = self.run, self._reason
        if run:
            closing_runs.start_soon(_wind_down, run, reason)
            await cancel_once(instance.detach())
            if run.child:
                # Its successor may need the same port or lock file.
                await run.closed.wait()
                reason = reason and run.child.with_exit_code(reason)
        if reason is None:
            return Event.GONE
        if reason != self.error or not self._has_reported:
            self.warn(reason)
        self._has_reported = True
        self._crashes += 1
        self.failure = self.last_failure = Failure(reason, time.time(), tuple(self.stderr()))
        await instance.record_failure()
        return Event.GONE_AFTER_FAILURES if self._crashes > 1 else Event.GONE_AFTER_FAILURE

    async def _back_off(self, instance: Supervised) -> Event:
        instance.stop_holding_lists()
        pause = min(_FIRST_PAUSE * 2 ** min(self._crashes - 2, 10), _LONGEST_PAUSE)
        await clock.sleep(max(pause * random.uniform(0.75, 1.25), self._paused_until - clock.now()))
        return Event.WAITED if instance.is_needed() else Event.IDLE


async def _wind_down(run: ServerRun, reason: str | None) -> None:
    try:
        if reason and not run.child:
            await wait_for_all(
                [each.reply for each in run.connection.pending.values() if each.call], _LAST_REPLIES
            )
    finally:
        with anyio.CancelScope(shield=True):
            await run.close(reason or _STOPPED)
