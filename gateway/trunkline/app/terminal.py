"""A gateway whose one client is a command in a terminal."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from trunkline.config.models import Config
from trunkline.core.call import Call, Client
from trunkline.core.caller import local_caller
from trunkline.gateway import Gateway
from trunkline.protocol.errors import METHOD_NOT_FOUND, RpcError
from trunkline.protocol.questions import USUAL_OFFER
from trunkline.protocol.revisions import NEWEST_LEGACY
from trunkline.protocol.wire import Fields
from trunkline.upstream.runtime import SoleClient


class _Unattended:
    def notify(self, method: str, params: Fields) -> None:
        """A command prints results only."""

    async def ask(self, method: str, params: Fields) -> Fields:
        raise RpcError(METHOD_NOT_FOUND, f"The command line cannot answer {method}. Use an MCP client.")


_SINK = _Unattended()
# Some servers list a tool only if the client can take its questions, and the list should be complete.
_CLIENT = Client("", "terminal", NEWEST_LEGACY, False, USUAL_OFFER, sink=_SINK)


@asynccontextmanager
async def terminal_gateway(config: Config) -> AsyncIterator[Gateway]:
    sole = SoleClient(follow_era=False)
    sole.introduce(_CLIENT)
    gateway = Gateway(config, sole)
    try:
        yield gateway
    finally:
        await gateway.close()


async def request(gateway: Gateway, method: str, params: Fields) -> Fields:
    return await gateway.handle(Call(method, params, {}, _CLIENT, _SINK), local_caller())
