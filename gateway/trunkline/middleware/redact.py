"""Blanks a server's credentials and the operator's patterns in what a call brings back.

It sits inside the cache, so that no entry holds a secret and a hit pays nothing. What a server says outside
a call is blanked by its connection, and its lists as they are read.
"""

from trunkline.config.launch.prepare import common_credentials
from trunkline.core.call import Call, CallRecord, Handler, Route, Sink
from trunkline.core.redaction import Redaction
from trunkline.protocol.errors import NotDelivered, RpcError, ServerFailure
from trunkline.protocol.wire import Fields, readable
from trunkline.upstream.backend import McpBackend
from trunkline.util.turns import Turns


def redact(turns: Turns, route: Route, forward: Handler) -> Handler:
    config = route.config
    if config.patterns is None or route.backend.delegates:
        return forward
    # A connection to an MCP server puts the credentials of its own run in place of these.
    credentials = () if isinstance(route.backend, McpBackend) else tuple(common_credentials(config))
    by_settings = Redaction(credentials, config.patterns)

    async def handle(call: Call) -> Fields:
        record = call.record
        record.redaction = by_settings
        try:
            result = await forward(call.but(sink=_BlankingSink(call.sink, record, turns)))
        except RpcError as error:
            if blanker := record.redaction.blanker:
                error.fields = await blanker.blank(error.fields, turns)
                error.args = (blanker.blank_text(readable(str(error), 4000)),)
            raise
        except ServerFailure as failure:
            blanker, text = record.redaction.blanker, str(failure)
            if blanker and (blanked := blanker.blank_text(text)) != text:
                raise (NotDelivered if isinstance(failure, NotDelivered) else ServerFailure)(
                    blanked
                ) from None
            raise
        blanker = record.redaction.blanker
        if blanker is None or blanker.is_plainly_clean(result):
            return result
        return await blanker.blank(result, turns)

    return handle


class _BlankingSink:
    """Blanks progress, logs and questions on their way to the client."""

    __slots__ = ("_record", "_sink", "_turns")

    def __init__(self, sink: Sink, record: CallRecord, turns: Turns) -> None:
        self._sink, self._record, self._turns = sink, record, turns

    def notify(self, method: str, params: Fields) -> None:
        blanker = self._record.redaction and self._record.redaction.blanker
        if (blanked := blanker.blank_at_once(params) if blanker else params) is not None:
            self._sink.notify(method, blanked)

    async def ask(self, method: str, params: Fields) -> Fields:
        if blanker := self._record.redaction and self._record.redaction.blanker:
            params = await blanker.blank(params, self._turns)
        return await self._sink.ask(method, params)
