"""The console on a loopback port of its own, for `trunkline ui`. No MCP is served there."""

import asyncio
from contextlib import closing
from functools import partial

from trunkline.config.models import Config
from trunkline.core.http import HTTPError, Response
from trunkline.front.console.admission import LinkAdmission
from trunkline.front.console.peer_account import is_own_account
from trunkline.front.console.routes import Console
from trunkline.front.http.host_check import HostOriginCheck
from trunkline.front.http.request_audit import RequestAudit
from trunkline.front.http.server.connection import HttpConnection
from trunkline.front.http.server.exchange import Exchange
from trunkline.front.http.web.pages import json_response
from trunkline.gateway import Gateway
from trunkline.observe.log import logger
from trunkline.util import clock

_HOST = "127.0.0.1"
_SWEEP = 5


class LocalConsole:
    """Listens from the first link until the last session has ended."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._host_check = HostOriginCheck(Config(), _HOST)
        self._connections: set[HttpConnection] = set()
        self._tasks: dict[asyncio.Task[None], Exchange] = {}
        audit = RequestAudit(gateway.observer, self._tasks)
        self._admission = LinkAdmission(gateway, audit, self._is_own_account)
        self._console = Console(gateway, self._admission, audit)
        self._port: int | None = None
        self._opening = asyncio.Lock()

    async def new_link(self, *, own_account: bool) -> str:
        """Return an address that signs one browser in. Raises `OSError`."""
        token = self._admission.new_link_token(own_account=own_account)
        async with self._opening:
            if self._port is None:
                server = await asyncio.get_running_loop().create_server(self._connect, _HOST, 0)
                self._port = server.sockets[0].getsockname()[1]
                self._gateway.run_while_serving(partial(self._serve_while_in_use, server))
        # A browser sends a fragment to nobody.
        return f"http://{_HOST}:{self._port}/#token={token}"

    async def _is_own_account(self) -> bool:
        task = asyncio.current_task()
        assert task is not None
        return await asyncio.to_thread(
            is_own_account, self._tasks[task].connection.peer_port(), self._port or 0
        )

    async def _serve_while_in_use(self, server: asyncio.Server) -> None:
        with closing(server):
            try:
                while self._admission.is_in_use:
                    await clock.sleep(_SWEEP)
                    for connection in list(self._connections):
                        connection.sweep(clock.now())
            finally:
                self._port = None
                for connection in list(self._connections):
                    connection.abort()

    def _connect(self) -> HttpConnection:
        return HttpConnection(self._handle, self._connections, self._tasks, self._gateway.quotas.connections)

    async def _handle(self, exchange: Exchange) -> None:
        try:
            exchange.request.base_url = self._host_check.admit(exchange.request.headers)
            response = await self._console.handle(exchange)
        except HTTPError as refusal:
            response = json_response(refusal.status, {"error": str(refusal)})
        except asyncio.CancelledError:
            response = Response(503)
        except Exception:
            logger.exception("Internal error at %s; please report it", exchange.request.path)
            response = json_response(
                500, {"error": "Internal error in the gateway; its log has the details."}
            )
        finally:
            del self._tasks[exchange.release()]
        exchange.respond(response)
