"""Reads a list that the catalog does not keep, because it belongs to the caller or to an extension."""

from contextlib import suppress

from trunkline.core.call import Call, CallRecord, Handler
from trunkline.core.redaction import Redaction
from trunkline.protocol.errors import RpcError, ServerFailure
from trunkline.protocol.wire import Fields, fields_of, items_of
from trunkline.upstream.pagination import read_pages
from trunkline.util import clock
from trunkline.util.turns import Turns

_TIMEOUT = 8
_LARGEST = 64 * 2**20


async def read_all(request: Handler, call: Call, key: str) -> list[Fields]:
    """Return the items of every page. A server that fails or is slow costs its own items, not the list."""
    pages: list[Fields] = []
    record = CallRecord()
    with suppress(RpcError, ServerFailure, TimeoutError):
        async with clock.timeout(_TIMEOUT):
            await read_pages(lambda params: request(call.but(params=params, record=record)), pages, _LARGEST)
    redaction = record.redaction or Redaction()
    # A task's status is part of its result, and a skill is part of a list.
    if blanker := redaction.blanker if key == "tasks" else redaction.credentials_only:
        pages = [await blanker.blank(page, Turns()) for page in pages]
    return [fields_of(item) for page in pages for item in items_of(page.get(key))]
