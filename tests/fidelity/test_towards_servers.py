"""What a client says beside its calls reaches the server: capabilities, progress, notifications."""

import asyncio
import json

import pytest

from tests.fidelity.rig import FRONTS
from tests.support.clients import ANSWERS, META, Failure, connect
from tests.support.scripted import LEGACY, MODERN, entry
from tests.support.scripted_tools import SAMPLING

pytestmark = pytest.mark.anyio


def heard(record, method):
    messages = [json.loads(line)["message"] or {} for line in record.read_text().splitlines()]
    return [message.get("params", {}) for message in messages if message.get("method") == method]


@pytest.mark.parametrize("front", FRONTS)
async def test_progress_on_a_question_reaches_the_server_that_asked(gateways, tmp_path, front):
    servers = {name: entry(LEGACY, record=str(tmp_path / name)) for name in "ab"}
    question = {**SAMPLING, "params": {**SAMPLING["params"], "_meta": {"progressToken": 1}}}
    both_ask = asyncio.Barrier(2)

    async def answer(_, params):
        await both_ask.wait()
        await client.notify("notifications/progress", {**params["_meta"], "progress": 5})
        await both_ask.wait()
        return ANSWERS["sampling"]

    async with connect(getattr(gateways, front)({"mcpServers": servers}), answer=answer) as client:
        await asyncio.gather(*(client.report(f"{name}__ask", rounds=[{"q": question}]) for name in servers))

    for name in servers:
        assert heard(tmp_path / name, "notifications/progress") == [{"progressToken": 1, "progress": 5}]


async def test_an_unknown_notification_reaches_a_server_that_stands_alone(gateways, tmp_path):
    record = tmp_path / "record"
    gateway = gateways.http({"mcpServers": {"a": entry(LEGACY, record=str(record))}})
    async with connect(gateway) as merged, connect(gateway.url.replace("/mcp", "/servers/a/mcp")) as alone:
        await alone.list()
        await merged.notify("acme/news", {"from": "merged"})
        await alone.notify("tools/call", {"name": "crash"})
        await alone.notify("acme/news", {"from": "alone"})
        await alone.report("until", event="acme/news")

    assert heard(record, "acme/news") == [{"from": "alone"}]
    assert [params["name"] for params in heard(record, "tools/call")] == ["until"]


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_modern_server_lists_for_the_stdio_clients_capabilities(gateways, tmp_path, revision):
    record, apps = tmp_path / "record", {"extensions": {META + "ui": {"mimeTypes": ["text/html"]}}}
    gateway = gateways.stdio({"mcpServers": {"a": entry(MODERN, record=str(record))}})
    async with connect(gateway, revision, capabilities=apps) as client:
        await client.list()

    for method in ("server/discover", "tools/list"):
        assert heard(record, method)[0]["_meta"][META + "clientCapabilities"] == apps


async def test_a_modern_client_is_not_put_a_question_that_its_era_lacks(gateways):
    async with connect(gateways.stdio({"mcpServers": {"a": entry(LEGACY)}}), MODERN) as client:
        with pytest.raises(Failure) as failure:
            await client.call("a__ask", {"rounds": [{"q": {"method": "acme/ask"}}], "check": False})

    assert failure.value.error["data"]["refusal"]["code"] == -32601
    assert not client.questions


async def test_a_subscription_that_a_modern_server_declines_is_not_confirmed(gateways):
    gateway = gateways.http({"mcpServers": {"a": entry(MODERN)}})
    async with connect(gateway, MODERN) as modern, connect(gateway, LEGACY) as legacy:
        _, accepted = await modern.listen(resourceSubscriptions=["a+note://unwatchable", "a+note://first"])
        with pytest.raises(Failure, match="no updates"):
            await legacy.subscribe("a+note://unwatchable")

    assert accepted["notifications"] == {"resourceSubscriptions": ["a+note://first"]}
