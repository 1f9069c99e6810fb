"""A gateway whose one client is a command in a terminal."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from trunkline.config.models import Config
from trunkline.protocol.call import Call, Client
from trunkline.protocol.errors import METHOD_NOT_FOUND, RpcError
from trunkline.protocol.questions import USUAL_OFFER
from trunkline.protocol.revisions import NEWEST_LEGACY
from trunkline.protocol.wire import Fields
from trunkline.routing.router import Router
from trunkline.routing.viewer import local_viewer
from trunkline.upstream.site import SoleClient


class _Unattended:
    def notify(self, method: str, params: Fields) -> None:
        """A command prints results only."""

    async def ask(self, method: str, params: Fields) -> Fields:
        raise RpcError(METHOD_NOT_FOUND, f"The command line cannot answer {method}. Use an MCP client.")


_SINK = _Unattended()
# Some servers list a tool only if the client can take its questions, and the list should be complete.
_CLIENT = Client("", "terminal", NEWEST_LEGACY, False, USUAL_OFFER, sink=_SINK)


@asynccontextmanager
async def terminal_router(config: Config) -> AsyncIterator[Router]:
    sole = SoleClient(follow_era=False)
    sole.introduce(_CLIENT)
    router = Router(config, sole)
    try:
        yield router
    finally:
        await router.close()


async def request(router: Router, method: str, params: Fields) -> Fields:
    return await router.handle(Call(method, params, {}, _CLIENT, _SINK), local_viewer())
