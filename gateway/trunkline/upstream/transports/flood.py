"""Takes a large read of an event stream in turns with everyone else's work."""

import asyncio
from collections.abc import Callable
from time import monotonic

# However short its lines, this many bytes take only a few milliseconds.
_SHARE = 2048
# More lines than this in one read are a flood, on a pipe too.
BURST = 256


def _is_flood(data: bytes) -> bool:
    # Most of a large message holds no line end at all, and finding that out is quicker than counting.
    return any(end in data and data.count(end) > BURST for end in b"\n\r")


async def take_in_turns(data: bytes, take: Callable[[bytes], None]) -> None:
    if len(data) <= _SHARE:
        take(data)
        return
    if not _is_flood(data):
        take(data)
        # Reading what is buffered, or still compressed, does not give way by itself.
        await asyncio.sleep(0)
        return
    for start in range(0, len(data), _SHARE):
        began = monotonic()
        take(data[start : start + _SHARE])
        await asyncio.sleep(monotonic() - began)
