"""Follows a list's cursors to its end."""

from collections.abc import Awaitable, Callable

from trunkline.protocol.errors import RpcError
from trunkline.protocol.wire import Fields, text_of

_MOST_PAGES = 20_000


async def read_pages(fetch: Callable[[Fields], Awaitable[Fields]], pages: list[Fields], limit: int) -> bool:
    """Add each page to `pages`. Return False if the list was cut off, at `limit` bytes or too many pages."""
    cursors: set[str] = set()
    cursor, size = None, 0
    while size <= limit and len(cursors) <= _MOST_PAGES:
        try:
            page = await fetch({} if cursor is None else {"cursor": cursor})
        except RpcError:
            # The empty string is a valid cursor, but some servers mean the end by it.
            if cursor == "":
                return True
            raise
        pages.append(page)
        cursor = text_of(page.get("nextCursor"))
        if cursor is None or cursor in cursors:
            return True
        cursors.add(cursor)
        size += sum(map(len, page.values()))
    return False
