"""Tells a header value that was renewed from one that belongs to a user's other device.

When a user brings new `${header:…}` values, their older instances are suspected of being superseded, and
may end after a short quiet. One that is asked for again, even after it has ended, belongs to another
device, and gets a long quiet from then on. So two devices cost at most one restart.
"""

from collections.abc import Hashable

from trunkline.util import clock
from trunkline.util.bounded import BoundedDict

_QUIET, _QUIET_OF_DEVICE = 10.0, 3600.0
# Requests with the old value may still be on their way for this long.
_STRAGGLING = 1.0
_REMEMBERED = 50_000


class Superseded:
    """The slots whose header values have been followed by others of the same user."""

    def __init__(self) -> None:
        # By a slot's hash, since the slot holds a secret: when it was superseded, or None for a device's.
        self._since: BoundedDict[int, float | None] = BoundedDict(_REMEMBERED)

    def suspect(self, slot: Hashable) -> None:
        if hash(slot) not in self._since:
            self._since[hash(slot)] = clock.now()

    def asked_for(self, slot: Hashable) -> None:
        if (since := self._since.get(key := hash(slot))) and clock.now() - since > _STRAGGLING:
            self._since[key] = None

    def is_device(self, slot: Hashable) -> bool:
        return self._since.get(hash(slot), 0) is None

    def quiet_needed(self, slot: Hashable) -> float:
        return _QUIET_OF_DEVICE if self.is_device(slot) else _QUIET
