"""On stdio, a legacy server hears of the capabilities that the client declares later."""

import pytest

from tests.robustness.watch import config, ended
from tests.support.clients import CAPABILITIES, connect, text_of
from tests.support.scripted import LEGACY, MODERN, entry

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize(("first", "later"), [(MODERN, LEGACY), (LEGACY, LEGACY), (MODERN, MODERN)])
async def test_later_capabilities_reach_a_legacy_server(gateways, first, later, has_state):
    async with connect(gateways.stdio(config(a=entry(LEGACY))), first, capabilities={}) as client:
        await client.names()
        before = await client.report("a__inspect") if has_state else None
        client.revision, client.modern, client.capabilities = later, later == MODERN, CAPABILITIES
        if later == LEGACY:
            params = {"protocolVersion": later, "capabilities": CAPABILITIES, "clientInfo": client.info}
            await client.request("initialize", params)
        after = await client.report("a__inspect")
        assert after["capabilities"] == CAPABILITIES
        assert "Ada" in text_of(await client.call("a__ask"))
        assert before is None or (before["capabilities"], before["pid"]) == ({}, after["pid"])


async def test_a_modern_request_that_declares_less_takes_nothing_away(gateways):
    async with connect(gateways.stdio(config(a=entry(LEGACY))), MODERN) as client:
        pid = (await client.report("a__inspect"))["pid"]
        client.capabilities = {}
        seen = await client.report("a__inspect")
        assert (seen["pid"], seen["capabilities"]) == (pid, CAPABILITIES)


async def test_a_child_that_refuses_a_second_initialize_is_replaced(gateways):
    server = entry(LEGACY, refuses_second_initialize=True)
    async with connect(gateways.stdio(config(a=server)), MODERN, capabilities={}) as client:
        old = (await client.report("a__inspect"))["pid"]
        client.capabilities = CAPABILITIES
        # This is the call that brings the new capabilities, so it must not overtake the refusal.
        assert "Ada" in text_of(await client.call("a__ask"))
        await ended(old)
