"""The private channel by which commands reach running gateways."""

import os
import sys

import pytest
from msgspec.structs import replace

from tests.support.clients import connect
from tests.support.polling import eventually
from tests.support.scripted import entry
from trunkline.core.control import ControlError, ask_all, registrations, run_folder

pytestmark = pytest.mark.anyio


async def test_a_gateway_answers_those_who_have_its_token_and_leaves_nothing(gateways):
    gateway = gateways.stdio({"mcpServers": {"a": entry(exclude=["crash"])}})
    async with connect(gateway, name="editor") as client:
        await client.report("a__echo")
        (found,) = await eventually(registrations)
        status = await found.ask("status")
        assert (status["client"], status["servers"]["a"]["state"]) == ("editor", "ready")
        assert status["servers"]["a"]["hiddenTools"] == {"crash": '"exclude" has crash'}
        with pytest.raises(ControlError, match="without an answer"):
            await replace(found, token="wrong").ask("status")
        with pytest.raises(ControlError, match="no command"):
            await found.ask("dance")
    gateway.process.stdin.close()
    await eventually(lambda: gateway.process.poll() is not None)
    assert not os.listdir(run_folder())
    assert sys.platform == "win32" or not os.path.exists(found.address)


async def test_what_a_killed_gateway_left_is_cleared_away(gateways):
    gateway = gateways.stdio({"mcpServers": {}})
    await eventually(registrations)
    gateway.process.kill()
    gateway.process.wait()

    async def none_answers():
        return not await ask_all("status")

    await eventually(none_answers)
    assert not os.listdir(run_folder())
