"""`trunkline ui`, toolsets and the log as JSON."""

import asyncio
import json

import httpx
import pytest

from tests.support.clients import connect
from tests.support.gateway import DEADLINE, trunkline
from tests.support.polling import eventually
from tests.support.scripted import entry
from tests.team.crew import bearer
from trunkline.core.control import registrations

pytestmark = pytest.mark.anyio


async def test_ui_opens_the_console_of_a_toolset_whose_log_is_json(gateways):
    config = {"mcpServers": {"a": entry()}, "toolsets": {"few": {"allow": ["a__echo"]}}}
    gateway = gateways.stdio(config, "--toolset", "few", "--log-format", "json")
    async with connect(gateway) as client:
        assert await client.names() == ["a__echo"]
        await client.call("a__echo")
        await eventually(registrations)
        link = (await asyncio.to_thread(trunkline, "ui", "--no-browser")).stdout
        base, _, token = link.strip().partition("#token=")
        async with httpx.AsyncClient(base_url=base, timeout=DEADLINE) as http:
            assert (await http.get("page/main.js")).headers["content-type"].startswith("text/javascript")
            signed_in = await http.post("console/signin", json={"secret": token})
            activity = await http.get("console/activity", headers=bearer(signed_in.json()["session"]))
    assert [call["name"] for call in activity.json()["calls"]] == ["a__echo"]
    gateway.wait_for_log("a: ready.*\n")
    assert all(json.loads(line)["message"] for line in gateway.log.splitlines())
