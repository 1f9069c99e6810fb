"""Sets the allocator and the cycle collector for a process that relays calls for months."""

import asyncio
import gc
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from trunkline.core.quotas import Total

_COLLECT_EVERY = 30
# So many allocated blocks are gone through in under 0.1 s. With connected accounts and spans, a gateway has
# 330,000 before it holds anything, most of them in libraries that it loads after its start.
_SMALL_HEAP = 500_000
# Freed pages are handed back once buffers have shrunk by this much from their peak.
_WORTH_RETURNING = 8 * 2**20


# Larger blocks get pages of their own, which grow without a copy and are returned when they are freed.
_OWN_PAGES = 8 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def _tuned_glibc() -> Any:
    """Return the C library if it is glibc, whose thresholds would otherwise rise with each large block."""
    with suppress(ImportError, OSError, AttributeError):
        if sys.platform == "linux":
            import ctypes

            libc = ctypes.CDLL(None)
            libc.malloc_trim(0)
            libc.mallopt(_M_MMAP_THRESHOLD, _OWN_PAGES)
            libc.mallopt(_M_TRIM_THRESHOLD, 4 * _OWN_PAGES)
            return libc
    return None


class CycleCollector:
    """Collects everything while that is quick, and otherwise only what is young.

    A full collection stops every call: for about a second with 5,000 instances. So a large heap gets one
    only when it has doubled, which also bounds the garbage that can wait in it.
    """

    def __init__(self) -> None:
        self._frozen = self._after_last = sys.getallocatedblocks()

    def collect(self) -> None:
        blocks = sys.getallocatedblocks()
        self._after_last = min(self._after_last, blocks)
        if blocks - self._frozen < _SMALL_HEAP or blocks > 2 * self._after_last:
            gc.collect()
            self._after_last = sys.getallocatedblocks()
        else:
            gc.collect(1)


async def manage_memory(total: Total) -> None:
    # Freeing a large block raises glibc's thresholds, so it keeps the pages that large messages reuse.
    bytes(_OWN_PAGES)
    # What exists now lives as long as the process, so the collector need not look at it again.
    gc.freeze()
    # Calls leave no cycles, so a thousand in flight should start no collection.
    gc.set_threshold(60_000)
    collector = CycleCollector()
    while True:
        for _ in range(_COLLECT_EVERY):
            await asyncio.sleep(1)
            peak = total.take_peak()
            if peak > _WORTH_RETURNING and (libc := _tuned_glibc()) and peak - total.size > _WORTH_RETURNING:
                # It keeps freed pages that lie below one in use, until it is asked for them.
                libc.malloc_trim(0)
        # Closed connections do leave some cycles, too few to reach that threshold soon.
        collector.collect()
