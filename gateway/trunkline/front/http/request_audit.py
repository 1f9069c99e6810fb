"""Audit lines for HTTP requests that are no calls: refused credentials, sign-ins and admins' actions."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from msgspec import Struct

from trunkline.access.authenticator import Authenticator
from trunkline.access.keys import PREFIX, id_of
from trunkline.core.caller import Principal
from trunkline.core.http import HTTPError
from trunkline.front.http.server.exchange import Exchange
from trunkline.front.http.web.throttle import RefusalLog, TokenBuckets, sender_address
from trunkline.middleware.observe import Observer
from trunkline.observe.recent import CallDetails
from trunkline.protocol.wire import readable

# Each of a user's actions gets its line. So it is the actions that are bounded.
_ACTION_BURST, _ACTIONS_A_SECOND = 300, 10


def address_of_sender(exchange: Exchange) -> str:
    return sender_address(exchange.connection.peer(), exchange.request.headers)


class Action(Struct):
    """What an action is about, which it may find out only as it goes."""

    name: str


class RequestAudit:
    """Writes lines about the request that the current task is answering."""

    def __init__(self, observer: Observer, exchanges: Mapping[asyncio.Task[None], Exchange]) -> None:
        self._observer = observer
        self._exchanges = exchanges
        self._refusals = RefusalLog(self._write_refusal)
        self._actions = TokenBuckets(_ACTION_BURST, _ACTIONS_A_SECOND)

    def event(self, user: str, method: str, name: str, outcome: str, credential: str = "") -> None:
        """For sign-in, whose `name` is the reason if something was refused."""
        self._write(user, method, name, outcome, None if outcome == "ok" else name, credential)

    def refused(self, cause: str, user: str = "") -> None:
        """Record a credential that is no good, or not good enough. Of a flood, a count is kept."""
        self._refusals.record(user, "authenticate", cause)

    def turned_away(self, exchange: Exchange, outcome: str, cause: str) -> None:
        """Record a user's request that is refused before its body is read."""
        if caller := exchange.caller:
            request = exchange.request
            self._write(
                caller.user, request.method, request.path, outcome, cause, caller.principal.credential
            )

    async def authenticate(
        self, authenticator: Authenticator, credential: bytes | None, base_url: str
    ) -> Principal:
        """Check a credential, and record its refusal."""
        try:
            return await authenticator.authenticate(credential, base_url)
        except HTTPError as refusal:
            if credential and refusal.status == 401:
                self.refused(str(refusal))
            raise

    def admit_action(self, principal: Principal, method: str) -> None:
        """Raises `HTTPError` under a flood."""
        if not self._actions.take(principal.name):
            self._refusals.record(principal.name, method, "Too many actions.", "limited")
            raise HTTPError(429, "Too many actions at once. Try again shortly.", [(b"retry-after", b"1")])

    @contextmanager
    def action(self, principal: Principal, method: str, name: str) -> Iterator[Action]:
        """Admit the action that the block takes, and record how it ends."""
        self.admit_action(principal, method)
        action, outcome, cause = Action(name), "ok", None
        try:
            yield action
        except BaseException as error:
            outcome, cause = "error", readable(str(error), 1000) or "It was cut short."
            raise
        finally:
            self._write(principal.name, method, action.name, outcome, cause, principal.credential)

    def _write_refusal(self, user: str, method: str, cause: str, outcome: str) -> None:
        request = exchange.request if (exchange := self._current()) else None
        sent = request.headers.get(b"authorization", b"").rpartition(b" ")[2] if request else b""
        # This tells which revoked or expired key is still in use somewhere.
        id = id_of(sent) if sent.startswith(PREFIX.encode()) else ""
        self._write(user, method, request.path if request else "", outcome, cause, id)

    def _write(
        self, user: str, method: str, name: str, outcome: str, cause: str | None, credential: str = ""
    ) -> None:
        address = address_of_sender(exchange) if (exchange := self._current()) else None
        details = CallDetails(cause, credential=credential or None, address=address or None)
        self._observer.event(user, method, name, outcome, details)

    def _current(self) -> Exchange | None:
        task = asyncio.current_task()
        return self._exchanges.get(task) if task else None
