"""Bounds the notice streams that one server's instances keep open."""

import asyncio
from collections import OrderedDict
from typing import Protocol

# Each takes a descriptor, and with TLS some hundred kilobytes.
_MOST_NOTICE_STREAMS = 256


class StreamHolder(Protocol):
    """An instance's transport, which holds a stream open for whatever the server may say unasked."""

    def close_if_idle(self) -> bool:
        """Close the stream until the next call, unless it is needed. Tell whether it was closed."""


class StreamBudget:
    """Has the holders that were used least recently close their streams, when there are too many."""

    def __init__(self) -> None:
        self._holders: OrderedDict[StreamHolder, None] = OrderedDict()
        self._is_trimming = False

    def use(self, holder: StreamHolder) -> None:
        self._holders[holder] = None
        self._holders.move_to_end(holder)
        self._trim_soon(0.05)

    def drop(self, holder: StreamHolder) -> None:
        self._holders.pop(holder, None)

    def _trim_soon(self, seconds: float) -> None:
        if len(self._holders) > _MOST_NOTICE_STREAMS and not self._is_trimming:
            self._is_trimming = True
            asyncio.get_running_loop().call_later(seconds, self._trim)

    def _trim(self) -> None:
        for holder in list(self._holders):
            if len(self._holders) > _MOST_NOTICE_STREAMS and holder.close_if_idle():
                self.drop(holder)
        self._is_trimming = False
        self._trim_soon(0.5)
