"""Holds each user to their number of calls in flight, and to their role's rate."""

from trunkline.access.rates import Rates
from trunkline.core.call import Call, Handler
from trunkline.core.quotas import UserQuotas
from trunkline.protocol.methods import UNMETERED
from trunkline.protocol.wire import Fields


def limit_caller(quotas: UserQuotas, rates: Rates, method: str, forward: Handler) -> Handler:
    is_metered = method not in UNMETERED
    # A listen request lasts as long as its client, so it counts as a session does.
    is_listen = method == "subscriptions/listen"
    quota_of = quotas.of

    async def handle(call: Call) -> Fields:
        caller = call.caller
        slots = quota_of(caller.user).listens if is_listen else quota_of(caller.user).calls
        slots.take()
        try:
            if caller.principal.rate is not None and is_metered:
                await rates.admit(caller.principal)
            return await forward(call)
        finally:
            slots.give_back()

    return handle
