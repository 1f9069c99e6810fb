"""Does long work in short steps, so that everyone else's calls go on in between."""

import asyncio
from collections.abc import Generator
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

# Seconds of work, and of rest after it. A rest spans the several turns of the loop that a small call takes.
_WORK, _REST = 0.005, 0.001
# Work on more bytes than this may copy them, so only one such is under way at a time.
_BULKY = 4 * 2**20


class Turns:
    """Shares one allowance of the loop's time among all long work, however many pieces there are."""

    def __init__(self) -> None:
        self._stepping = asyncio.Lock()
        self._bulky = asyncio.Lock()
        self._spent = 0.0

    async def run(self, steps: Generator[None, None, T], size: int = 0) -> T:
        """Return what `steps` returns. `size` is the number of bytes that it works on."""
        if size > _BULKY:
            async with self._bulky:
                return await self.run(steps)
        while True:
            async with self._stepping:
                began = monotonic()
                try:
                    while self._spent + monotonic() - began < _WORK:
                        next(steps)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                finally:
                    self._spent += monotonic() - began
                    if self._spent >= _WORK:
                        self._spent = 0
                        await asyncio.sleep(_REST)
