"""Sets the allocator and the cycle collector for a process that relays calls for months."""

import asyncio
import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from trunkline.core.quotas import Total

_COLLECT_EVERY = 30
# Freed pages are handed back once buffers have shrunk by this much from their peak.
_WORTH_RETURNING = 8 * 2**20


@cache
def _trimmer() -> Callable[[int], int] | None:
    """glibc keeps freed pages that lie below one in use, until it is asked for them."""
    with suppress(ImportError, OSError, AttributeError):
        if sys.platform == "linux":
            import ctypes

            return ctypes.CDLL(None).malloc_trim
    return None


async def manage_memory(total: Total) -> None:
    # Freeing a large block raises glibc's thresholds, so it keeps the pages that large messages reuse.
    bytes(4 * 2**20)
    # What exists now lives as long as the process, so the collector need not look at it again.
    gc.freeze()
    # Calls leave no cycles, so a thousand in flight should start no collection.
    gc.set_threshold(60_000)
    while True:
        for _ in range(_COLLECT_EVERY):
            await asyncio.sleep(1)
            if total.take_peak() - total.size > _WORTH_RETURNING and (trim := _trimmer()):
                trim(0)
        # Closed connections do leave some cycles, too few to reach that threshold soon.
        gc.collect()
