"""Reads a list that the catalog does not keep, because it belongs to the caller or to an extension."""

import asyncio
from contextlib import suppress

from trunkline.protocol.call import Call
from trunkline.protocol.errors import RpcError, ServerFailure
from trunkline.protocol.wire import Fields, fields_of, items_of, text_of
from trunkline.upstream.instance import Instance

_TIMEOUT = 8
_MOST_PAGES = 1000


async def read_all(instance: Instance, call: Call, key: str) -> list[Fields]:
    """Return the items of every page. A server that fails or is slow costs its own items, not the list."""
    items: list[Fields] = []
    cursors: list[str] = []
    with suppress(RpcError, ServerFailure, TimeoutError):
        async with asyncio.timeout(_TIMEOUT):
            while len(cursors) < _MOST_PAGES:
                page = await instance.request(call.but(params={"cursor": cursors[-1]} if cursors else {}))
                items += map(fields_of, items_of(page.get(key)))
                cursor = text_of(page.get("nextCursor"))
                if cursor is None or cursor in cursors:
                    break
                cursors.append(cursor)
    return items
