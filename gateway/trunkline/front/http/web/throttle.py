"""Bounds on what someone without a credential can make the gateway do, and write."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_network

from trunkline.core.http import HTTPError, Sender
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict
from trunkline.util.network import address_of

log = logging.getLogger("trunkline")

_MAX_BUCKETS = 10_000
_LONGEST_ADDRESS = 64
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


def sender_address(peer: str, headers: Mapping[bytes, bytes]) -> str:
    """Believe a proxy only if it is inside, and only the last address that it names, which it saw itself."""
    return _believed(peer, headers.get(b"x-forwarded-for", b"")[-_LONGEST_ADDRESS:])


@lru_cache(1024)
def _believed(peer: str, forwarded_for: bytes) -> str:
    address = _unmapped(peer)
    if address is None or not address.is_global:
        named = forwarded_for.decode("latin-1").rpartition(",")[2].strip()
        # Some proxies add the port.
        address = _unmapped(named) or _unmapped(named.rpartition(":")[0]) or address
    return str(address or "")


def _unmapped(host: str) -> IPv4Address | IPv6Address | None:
    address = address_of(host)
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def sender_of(peer: str, headers: Mapping[bytes, bytes]) -> Sender:
    return Sender(_site_of(sender_address(peer, {})), _site_of(sender_address(peer, headers)))


def _site_of(text: str) -> str:
    if isinstance(address := address_of(text), IPv6Address) and address.is_global:
        # One subscriber can have a whole network of this size.
        return str(ip_network((int(address), 48), strict=False))
    return text


class SenderRate:
    """The rate of requests that need no credential, for each sender and path.

    A peer on a private address may be a proxy, or may make up the addresses that it names. So those are
    counted apart from every other peer's, and all of them together have a rate too.
    """

    def __init__(self) -> None:
        # An office that signs in on one morning comes from one address.
        self._senders = TokenBuckets(200, 5)
        # A table of their own, from which made-up addresses cannot push them.
        self._proxies = TokenBuckets(2000, 100)

    def admit(self, sender: Sender, path: object) -> None:
        """Raises `HTTPError`."""
        # In this order, so that one address behind a proxy uses up only its own share of the proxy's rate.
        if not self._senders.take((sender, path)) or (
            sender.client != sender.peer and not self._proxies.take((sender.peer, path))
        ):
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
