"""The data of the screen "Servers"."""

import time
from collections.abc import Generator
from typing import Any

import msgspec

from trunkline.catalog.status import ServerStatus, status_in_turns
from trunkline.core.call import Backend
from trunkline.core.http import HTTPError
from trunkline.front.console.activity import describe_call
from trunkline.front.console.figures import TrafficHistory, figures_of
from trunkline.front.console.request import ConsoleRequest
from trunkline.front.console.tools import find_tools, summary_of, words_of
from trunkline.front.http.request_audit import RequestAudit
from trunkline.gateway import Gateway
from trunkline.observe.masking import mask_credentials
from trunkline.observe.metrics import INTERVAL
from trunkline.observe.recent import shortened
from trunkline.protocol.methods import MAY_NEED_INPUT
from trunkline.upstream.backend import McpBackend
from trunkline.upstream.instance import Instance
from trunkline.util import clock

_MOST_FAILURES, _MOST_TOOLS = 50, 100
# The seconds from which a server is called slow.
_SLOW_MEDIAN, _LONG_WAIT = 1, 10


class _ServerChoice(msgspec.Struct):
    """The body of an action on one server."""

    server: str


class ServersScreen:
    """Tells admins how each server is doing, and restarts one."""

    def __init__(self, gateway: Gateway, audit: RequestAudit) -> None:
        self._gateway = gateway
        self._audit = audit
        self._history = TrafficHistory(gateway.metrics)

    async def overview(self, request: ConsoleRequest) -> dict[str, Any]:
        gateway, turns = self._gateway, self._gateway.runtime.turns
        statuses, now = await gateway.status_in_turns(), time.monotonic()
        counts = list(gateway.metrics.servers.values())
        return {
            "uptime": now - gateway.metrics.started,
            "configProblem": gateway.config_problem,
            "auditProblem": gateway.observer.audit.problem if gateway.observer.audit else None,
            "failures": self._failures(now),
            "cache": {
                "hits": sum(each.cache_hits for each in counts),
                "misses": sum(each.cache_misses for each in counts),
                "secondsSaved": sum(each.cache_seconds_saved for each in counts),
            },
            "interval": INTERVAL,
            "history": await turns.run(self._history.points(now)),
            "servers": await turns.run(self._rows(statuses, now)),
        }

    def _rows(self, statuses: list[ServerStatus], now: float) -> Generator[None, None, list[dict[str, Any]]]:
        rows, waiting = [], self._gateway.changes_to_approve()
        for status in statuses:
            figures = figures_of(self._gateway.metrics.server(status.name), now)
            row = {
                "name": status.name,
                "transport": status.transport,
                "state": status.state,
                "tools": len(status.tools),
                "tokens": status.tokens,
                "recent": figures,
            }
            if status.error:
                row |= {"error": mask_credentials(status.error), "failedAt": status.failed_at}
            if slowness := self._slowness(status.name, figures.median):
                row["slow"] = slowness
            if waiting.get(status.name):
                row["toApprove"] = waiting[status.name]
            rows.append(row)
            yield
        return rows

    def _slowness(self, server: str, median: float | None) -> dict[str, Any] | None:
        """A server that hangs has no finished calls to judge it by, so its oldest open one counts too."""
        for instance in _instances(self._gateway.catalog.backends.get(server)):
            connection = instance.lifecycle.connection
            for request in connection.pending.values() if connection else ():
                if request.call and request.method in MAY_NEED_INPUT:
                    waited = clock.now() - request.since
                    if waited >= _LONG_WAIT and not instance.calls.open_questions:
                        return {
                            "waited": waited,
                            "name": mask_credentials(shortened(request.call.record.name)),
                        }
                    break
        return {"median": median} if median and median >= _SLOW_MEDIAN else None

    def _failures(self, now: float) -> list[dict[str, Any]]:
        """The kinds of failure of the last five minutes, the most frequent first."""
        recent = [
            (each.latest, count)
            for each in self._gateway.observer.recent.repeated.values()
            if each.latest.outcome != "cancelled" and (count := each.count(now))
        ]
        recent.sort(key=lambda each: (each[0].outcome != "limited", -each[1]))
        return [
            describe_call(latest, with_payloads=False) | {"count": count}
            for latest, count in recent[:_MOST_FAILURES]
        ]

    async def detail(self, request: ConsoleRequest) -> dict[str, Any]:
        gateway, name = self._gateway, request.query.get("name", "")
        if (config := gateway.config.servers.get(name)) is None:
            raise HTTPError(404, "There is no server of this name.")
        status, counts = await status_in_turns(gateway.catalog, config), gateway.metrics.server(name)
        instances = _instances(gateway.catalog.backends.get(name))
        words = words_of(request.query.get("q", ""))
        found = await gateway.runtime.turns.run(find_tools(status.tools, words))
        output = next((lines for each in instances if (lines := each.lifecycle.stderr())), [])
        calls, errors = counts.totals()
        return {
            "revision": status.revision,
            "instances": status.instances,
            "inFlight": sum(len(each.calls) for each in instances),
            "restarts": counts.restarts,
            "calls": calls,
            "errors": errors,
            "cacheHits": counts.cache_hits,
            "cacheMisses": counts.cache_misses,
            "disabledReason": config.disabled_reason,
            "output": mask_credentials("\n".join(output)),
            "tools": [summary_of(entry) for entry in found[:_MOST_TOOLS]],
            "found": len(found),
        }

    async def matches(self, request: ConsoleRequest) -> dict[str, int]:
        """Return the servers that a search finds, each with how many of its tools it finds."""
        words, counts = words_of(request.query.get("q", "")), {}
        for status in await self._gateway.status_in_turns():
            found = await self._gateway.runtime.turns.run(find_tools(status.tools, words))
            if found or all(word in " ".join(words_of(status.name)) for word in words):
                counts[status.name] = len(found)
        return counts

    async def restart(self, request: ConsoleRequest) -> dict[str, Any]:
        name = request.read(_ServerChoice).server
        with self._audit.action(request.visitor.principal, "server/restart", name):
            if (backend := self._gateway.catalog.backends.get(name)) is None:
                raise HTTPError(404, "There is no such server, or it is turned off in the config.")
            backend.restart()
        return {}


def _instances(backend: Backend | None) -> list[Instance]:
    return list(backend.pool.instances()) if isinstance(backend, McpBackend) else []
