"""Bounds on what someone without a credential can make the gateway do, and write."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from ipaddress import IPv6Address, ip_network

from trunkline.core.http import HTTPError
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict
from trunkline.util.network import address_of

log = logging.getLogger("trunkline")

_MAX_BUCKETS = 10_000
LONGEST_ADDRESS = 64
# Refusals that are left out are counted for so many seconds, and then their number gets a line.
_COUNTING_SECONDS = 2


class TokenBuckets:
    """Lets each key have `burst` turns at once, and `per_second` more from then on."""

    def __init__(self, burst: int, per_second: float) -> None:
        self._burst = burst
        self._per_second = per_second
        self._buckets: BoundedDict[object, tuple[float, float]] = BoundedDict(_MAX_BUCKETS)

    def take(self, key: object) -> bool:
        now = clock.now()
        left, since = self._buckets.get(key, (self._burst, now))
        left = min(self._burst, left + (now - since) * self._per_second)
        self._buckets[key] = left - 1 if left >= 1 else left, now
        return left >= 1


@lru_cache(1024)
def sender_address(peer: str, forwarded_for: bytes) -> str:
    """Believe a proxy only if it is inside, and only the last address that it names, which it saw itself."""
    address = address_of(peer)
    if address is None or not address.is_global:
        address = address_of(forwarded_for.decode("latin-1").rpartition(",")[2].strip()) or address
    return str((isinstance(address, IPv6Address) and address.ipv4_mapped) or address or "")


def client_address(peer: str, forwarded_for: bytes) -> str:
    """Return what a rate is counted by."""
    if isinstance(address := address_of(sender_address(peer, forwarded_for[-LONGEST_ADDRESS:])), IPv6Address):
        # One subscriber has a whole network of this size.
        return str(ip_network((int(address), 64), strict=False))
    return str(address)


class SenderRate:
    """The rate of requests that need no credential, for each sender and path."""

    def __init__(self) -> None:
        # An office that signs in on one morning comes from one address.
        self._buckets = TokenBuckets(200, 5)

    def admit(self, sender: str, path: object) -> None:
        """Raises `HTTPError`."""
        if not self._buckets.take((sender, path)):
            raise HTTPError(429, "Too many requests come from this address. Try again shortly.")


class RefusalLog:
    """Writes refusals to the audit trail and the log. Of a flood it keeps one a second, and a count."""

    def __init__(self, audit: Callable[[str, str, str, str], None]) -> None:
        self._audit = audit
        self._buckets = TokenBuckets(60, 1)
        self._left_out: Counter[tuple[str, str, str]] = Counter()

    def record(self, user: str, method: str, reason: str, outcome: str = "refused") -> None:
        """Strangers, whose `user` is empty, share one allowance, so they crowd out nobody's lines."""
        if self._buckets.take(user):
            self._write(user, method, reason, outcome)
            return
        if not self._left_out:
            asyncio.get_running_loop().call_later(_COUNTING_SECONDS, self._write_counts)
        self._left_out[user, method, outcome] += 1

    def _write_counts(self) -> None:
        counts, self._left_out = self._left_out, Counter()
        for (user, method, outcome), count in counts.items():
            self._write(user, method, f"{count} more were not recorded.", outcome)

    def _write(self, user: str, method: str, reason: str, outcome: str) -> None:
        self._audit(user, method, reason, outcome)
        level = logging.WARNING if outcome == "failed" else logging.INFO
        log.log(level, "%s%s %s: %s", method, user and f" of {user}", outcome, reason)
