"""A gateway whose one client is a command in a terminal."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from trunkline.config.clients.records import record_served_by
from trunkline.config.models import Config
from trunkline.core.call import Call, CallRecord, Client
from trunkline.core.caller import local_caller
from trunkline.gateway import Gateway
from trunkline.protocol.errors import METHOD_NOT_FOUND, URL_ELICITATION_REQUIRED, RpcError
from trunkline.protocol.questions import USUAL_OFFER
from trunkline.protocol.revisions import NEWEST_LEGACY
from trunkline.protocol.wire import Fields, fields_of, items_of, readable, text_of
from trunkline.upstream.client_profile import ClientProfile


class _UnattendedSink:
    """Drops notifications and refuses questions, since a command prints results only."""

    def __init__(self, on_link: Callable[[str], object] = id) -> None:
        self._on_link = on_link

    def show_link(self, question: Fields) -> None:
        if text_of(question.get("mode")) == "url" and (url := text_of(question.get("url"))):
            message = text_of(question.get("message")) or "The server asks for a visit"
            self._on_link(readable(f"{message.rstrip('.')}. Open this link, and then call again: {url}"))

    def notify(self, method: str, params: Fields) -> None:
        pass

    async def ask(self, method: str, params: Fields) -> Fields:
        self.show_link(params)
        raise RpcError(METHOD_NOT_FOUND, f"The command line cannot answer {method}. Use an MCP client.")


_SINK = _UnattendedSink()
# Some servers list a tool only if the client can take its questions, and the list should be complete.
_CLIENT = Client("", "terminal", NEWEST_LEGACY, False, USUAL_OFFER, sink=_SINK)


def terminal_gateway(config: Config, *, for_any_client: bool = False) -> Gateway:
    """With `for_any_client` the snapshots also hold the tools that only a client with roots is offered."""
    client = replace(_CLIENT, capabilities={**USUAL_OFFER, "roots": {}}) if for_any_client else _CLIENT
    is_installed = bool(config.path and record_served_by(Path(config.path)))
    return Gateway(config, client_profile=ClientProfile.of_command(client, is_for_installed=is_installed))


async def request(
    gateway: Gateway, method: str, params: Fields, on_link: Callable[[str], object] = id
) -> Fields:
    """Return a result as its server wrote it, since a command prints it to the last digit.

    `on_link` is given a sentence for each page that the server asks the user to visit.
    """
    sink = _UnattendedSink(on_link)
    try:
        return await gateway.pipeline.handle(
            Call(method, params, {}, _CLIENT, sink, local_caller(), CallRecord())
        )
    except RpcError as error:
        if error.code == URL_ELICITATION_REQUIRED:
            for page in items_of(fields_of(error.fields.get("data")).get("elicitations")):
                sink.show_link(fields_of(page))
        raise
