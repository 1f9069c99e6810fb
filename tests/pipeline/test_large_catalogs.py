"""A large catalog costs memory only while it is in use, and unknown names cost little CPU."""

import asyncio
import json

import psutil
import pytest

from tests.robustness.watch import until_listed
from tests.support import scripted
from tests.support.clients import Failure, connect

pytestmark = pytest.mark.anyio


def catalog(tmp_path, tools, description=""):
    path = tmp_path / "catalog.json"
    listed = [
        {"name": f"tool_number_{n}", "description": description, "inputSchema": {"type": "object"}}
        for n in range(tools)
    ]
    path.write_text(json.dumps({"tools": listed}))
    return str(path)


async def test_a_burst_of_unknown_names_takes_little_cpu(gateways, tmp_path):
    gateway = gateways.stdio({"mcpServers": {"a": scripted.entry(catalog=catalog(tmp_path, 10_000))}})
    process = psutil.Process(gateway.process.pid)
    async with connect(gateway) as client:
        await client.report("a__echo")
        with pytest.raises(Failure, match="Did you mean a__tool_number_77"):
            await client.call("a__tool_numbr_77")
        before = process.cpu_times().user
        calls = [client.call(f"b__no_such_tool_as_number_{n}") for n in range(300)]
        failures = await asyncio.gather(*calls, return_exceptions=True)
        assert process.cpu_times().user - before < 0.25
        assert all("Unknown tool" in str(failure) for failure in failures)


async def test_the_lists_of_ended_sessions_leave_memory(gateways, tmp_path):
    entry = scripted.entry(scripted.LEGACY, scope="session", catalog=catalog(tmp_path, 1000, "x" * 2000))
    gateway = gateways.http({"mcpServers": {"a": entry}})
    process, sizes = psutil.Process(gateway.process.pid), []
    for number in range(30):
        async with connect(gateway) as client:
            await client.report("a__add", name=f"own_{number}")
            await until_listed(client, f"a__own_{number}")
        sizes.append(process.memory_info().rss)
    # Each session's list takes 6 MB or more while it is kept.
    assert min(sizes[-5:]) - max(sizes[:10]) < 40 * 2**20
