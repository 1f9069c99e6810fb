"""Runs a command on the event loop."""

import asyncio
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        from trunkline.app.windows_loop import new_event_loop

        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            return runner.run(work)
    import resource

    import uvloop

    # Each session's stream and each child takes descriptors, and the usual allowance is 256 or 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if sys.platform == "linux" else 10240
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted if hard < 0 else min(wanted, hard)), hard))
    return uvloop.run(work)
