"""The account of a server's `rate`, which all gateways keep together.

A call counts for one period from when it was sent, so no span of that length has more than the rate. Until a
gateway knows when that was, it holds the call, and a held call counts for as long as it is held. A hold that
is not renewed lapses, and its calls are taken to have gone out at that moment.

The account stays small under any rate: once it is long, calls that are within a hundredth of the period of
each other count as sent with the last of them. That frees them later and never sooner.
"""

import msgspec

_STEPS = 100


class RateLedger(msgspec.Struct, array_like=True):
    """The calls that count against one rate. Times are seconds since the epoch."""

    # When calls were sent, and how many. The oldest come first.
    sent: list[tuple[float, int]] = []
    # For each gateway, when its hold lapses, and how many calls it has.
    held: dict[str, tuple[float, int]] = {}

    def hold(self, gateway: str, calls: int, until: float) -> None:
        if calls:
            self.held[gateway] = until, calls
        else:
            self.held.pop(gateway, None)

    def add(self, calls: int, when: float) -> None:
        if calls:
            self.sent.append((when, calls))

    def age(self, now: float, period: float) -> None:
        """End the holds that have lapsed, and forget the calls that no longer count."""
        for gateway in [gateway for gateway, (until, _) in self.held.items() if until <= now]:
            self.sent.append(self.held.pop(gateway))
        # A clock that has been set back must not stop calls for longer than a period.
        self.sent = sorted((min(when, now), calls) for when, calls in self.sent if when + period > now)
        if len(self.sent) > _STEPS:
            steps: dict[float, tuple[float, int]] = {}
            for when, calls in self.sent:
                step = when * _STEPS // period
                steps[step] = when, calls + steps.get(step, (0, 0))[1]
            self.sent = list(steps.values())

    def count(self) -> int:
        return sum(calls for _, calls in (*self.sent, *self.held.values()))

    def last_in_the_way(self, limit: int) -> float | None:
        """Return when the call was sent whose end makes room under a spent rate, or None if it is held."""
        excess = self.count() - limit
        for when, calls in self.sent:
            if (excess := excess - calls) < 0:
                return when
        return None
