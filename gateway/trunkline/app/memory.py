"""Sets the allocator and the cycle collector for a process that relays calls for months."""

import asyncio
import gc

_COLLECT_EVERY = 30


async def manage_memory() -> None:
    # Freeing a large block raises glibc's thresholds, so it keeps the pages that large messages reuse.
    bytes(16 * 2**20)
    # What exists now lives as long as the process, so the collector need not look at it again.
    gc.freeze()
    # Calls leave no cycles, so a thousand in flight should start no collection.
    gc.set_threshold(60_000)
    while True:
        # Closed connections do leave some, too few to reach that threshold soon.
        await asyncio.sleep(_COLLECT_EVERY)
        gc.collect()
