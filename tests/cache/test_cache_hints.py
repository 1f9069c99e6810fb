"""With no cache setting at all, a resource's `ttlMs` never hides a write."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.cache.stage import is_hit
from tests.support.clients import connect
from tests.support.polling import eventually
from tests.support.scripted import MODERN
from trunkline.protocol.errors import ServerFailure
from trunkline.util import clock

pytestmark = pytest.mark.anyio


def notes(*file, **top):
    arguments = [str(Path(__file__).with_name("notes.py")), "600000", *map(str, file)]
    return {"mcpServers": {"notes": {"command": sys.executable, "args": arguments}}, **top}


async def read(client):
    result = await client.request("resources/read", {"uri": "notes+note://last"})
    return result["contents"][0]["text"], is_hit(result)


@pytest.mark.parametrize("front", ["http", "stdio"])
async def test_a_write_through_one_gateway_is_read_through_another(gateways, tmp_path, request, front):
    top = {"redis": request.getfixturevalue("redis").url} if front == "http" else {}
    one, two = (getattr(gateways, front)(notes(tmp_path / "note", **top)) for _ in range(2))
    async with connect(one, MODERN) as writer, connect(two, MODERN) as reader:
        assert await read(reader) == ("old", False)
        await writer.call("notes__write", {"text": "new"})
        assert await read(reader) == ("new", False)


async def test_what_a_server_forgot_in_a_restart_is_not_served(gateways):
    async with connect(gateways.http(notes()), MODERN) as client:
        pid = (await client.report("notes__pid"))["result"]
        await client.call("notes__write", {"text": "new"})
        assert [await read(client), await read(client)] == [("new", False), ("new", True)]
        os.kill(pid, signal.SIGKILL)

        async def is_restarted():
            return (await client.call("notes__pid")).get("structuredContent", {}).get("result", pid) != pid

        await eventually(is_restarted)
        assert await read(client) == ("old", False)


async def test_clients_with_other_capabilities_share_no_entry(gateways):
    gateway = gateways.http(notes())
    async with connect(gateway, MODERN) as one, connect(gateway, MODERN, capabilities={}) as other:
        assert [(await read(each))[1] for each in (one, other, one)] == [False, False, True]


@pytest.mark.parametrize("ending", ["cancelled", "timed out", "task"])
async def test_nothing_is_kept_on_a_hint_while_a_write_may_be_going_on(stages, ending):
    stage = stages(cache={}, modern=True)
    stage.server.hold()
    write = stage.write()
    request = await stage.server.next()
    if ending == "cancelled":
        write.cancel()
    else:
        request.answer({"resultType": "task", "taskId": "t"} if ending == "task" else ServerFailure(ending))
    await asyncio.gather(write, return_exceptions=True)
    stage.server.always({"ttlMs": 600_000})

    assert [is_hit(await stage.read()) for _ in range(2)] == [False, False]
    clock.advance(3600)
    assert [is_hit(await stage.read()) for _ in range(2)] == [False, True]
