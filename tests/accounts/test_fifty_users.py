"""Many users, two servers and two replicas."""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from tests.accounts.office import Member, Office
from tests.support.clients import MODERN
from tests.support.oauth_server import OAuthServer
from tests.support.polling import eventually

pytestmark = pytest.mark.anyio


async def test_each_is_always_themselves_and_a_refresh_happens_once(gateways, redis):
    with OAuthServer() as crm, OAuthServer() as wiki:
        servers = {"crm": {"url": crm.url, "oauth": {}}, "wiki": {"url": wiki.url, "oauth": {}}}
        office = Office(gateways, servers, replicas=2, redis=redis.url, publicUrl="https://mcp.example.test")
        members = [Member(office, f"user{n}", office.key(f"user{n}")) for n in range(50)]

        async def connect_both(member):
            # Each step of the browser lands on the other replica.
            await member.sign_in()
            await member.visit("/connect/crm")
            await member.visit("/connect/wiki")

        async def all_call_at_once():
            async def calls(member):
                async with AsyncExitStack() as stack:
                    clients = [
                        await stack.enter_async_context(member.client(MODERN, replica=n)) for n in (0, 1)
                    ]
                    each = [client.report(f"{name}__whoami") for client in clients * 2 for name in servers]
                    assert await asyncio.gather(*each) == [member.name] * 8

            await asyncio.gather(*map(calls, members))

        def revoke_access_tokens():
            crm.access_tokens.clear()
            wiki.access_tokens.clear()

        def have_run_out():
            return all(ends < time.time() for each in (crm, wiki) for *_, ends in each.access_tokens.values())

        crm.lifetime = wiki.lifetime = 1
        await asyncio.gather(*map(connect_both, members))
        crm.lifetime = wiki.lifetime = 3600
        await eventually(have_run_out)
        await all_call_at_once()
        revoke_access_tokens()
        await all_call_at_once()
        revoke_access_tokens()
        office.restart()
        await all_call_at_once()

        assert crm.refreshes == wiki.refreshes == Counter({member.name: 3 for member in members})

        async def is_gone_on_the_other():
            return "/connect/crm" in await members[0].call(replica=1)

        await members[0].call("crm__disconnect", replica=0)
        await eventually(is_gone_on_the_other, 5)
