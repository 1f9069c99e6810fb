"""The gateway inside another program, on stock asyncio."""

import asyncio
import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import trunkline
from tests.support import scripted
from tests.support.clients import usual_answer
from tests.support.gateway import DEADLINE
from tests.support.gateway import trunkline as command

pytestmark = pytest.mark.anyio
EXAMPLES = Path(__file__).parents[2] / "examples"


def config(**settings):
    return {"mcpServers": {"a": scripted.entry(**settings)}}


@pytest.mark.parametrize(
    ("example", "printed"), [("embedding", ["hello__hello", "Ada"]), ("functions", ["5.0", "{'words': 4}"])]
)
def test_an_example_runs(example, printed):
    run = [sys.executable, "-W", "error", EXAMPLES / f"{example}.py"]
    done = subprocess.run(run, capture_output=True, text=True, timeout=DEADLINE)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(text in done.stdout for text in printed)


def test_the_example_policy_changes_and_refuses_calls():
    greeted = command("call", "hello__hello", "name= ada lovelace", "--config", EXAMPLES / "policies.json")
    refused = command("call", "hello__hello", "name= ", "--config", EXAMPLES / "policies.json")
    assert "Ada Lovelace" in greeted.stdout
    assert refused.returncode == 1
    assert "Say whom to greet" in refused.stdout + refused.stderr


def test_importing_the_package_loads_nothing_else():
    code = "import sys, trunkline; print(sorted(m for m in sys.modules if 'trunk' in m or 'asyncio' in m))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=DEADLINE)
    assert done.stdout.strip() == "['trunkline', 'trunkline.version']"


@pytest.mark.parametrize("revision", [scripted.LEGACY, scripted.MODERN])
async def test_a_session_lists_calls_reads_and_answers_in_plain_values(revision, tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(config(revision=revision)))
    heard, odd = [], {"half": "\ud83d", "big": 10**40, "list": [1.5, None]}
    async with (
        trunkline.Gateway.from_file(path) as gateway,
        gateway.connect(answer=usual_answer, on_notification=lambda *each: heard.append(each)) as session,
    ):
        assert "a__echo" in [tool["name"] for tool in await session.list_tools()]
        assert (await session.call_tool("a__echo", odd))["structuredContent"] == odd
        assert (await session.call_tool("a__ask"))["structuredContent"]["answer"]["content"] == {
            "name": "Ada"
        }
        [resource] = await session.list_resources()
        assert (await session.read_resource(resource["uri"]))["contents"][0]["uri"] == "a+note://first"
        assert (await session.get_prompt("a__greet"))["messages"]
        await session.request("tools/call", {"name": "a__progress", "_meta": {"progressToken": 7}})
        assert [params["progress"] for method, params in heard if method.endswith("progress")] == [1, 2, 3]
        with pytest.raises(trunkline.RpcError) as caught:
            await session.call_tool("a__reply", {"error": {"code": 5, "message": "no", "data": {"x": [1]}}})
        assert caught.value.fields == {"code": 5, "message": "no", "data": {"x": [1]}}
    with pytest.raises(RuntimeError, match="closed"):
        await session.list_tools()


async def test_it_leaves_its_host_alone_and_ends_its_own_servers():
    handlers = signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
    tasks = asyncio.all_tasks()
    with pytest.raises(KeyError):
        async with trunkline.Gateway(config()) as gateway, gateway.connect() as session:
            server = (await session.call_tool("a__inspect"))["structuredContent"]["pid"]
            own = subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE)
            assert (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)) == handlers
            raise KeyError("the host's own error comes out as it is")
    assert not psutil.pid_exists(server)
    assert asyncio.all_tasks() <= tasks
    own.communicate(b"\n", timeout=DEADLINE)
    assert own.returncode == 0


async def test_a_cancelled_host_still_ends_the_servers():
    started = asyncio.get_running_loop().create_future()

    async def host():
        async with trunkline.Gateway(config()) as gateway, gateway.connect() as session:
            started.set_result((await session.call_tool("a__inspect"))["structuredContent"]["pid"])
            await session.call_tool("a__wait")

    task = asyncio.create_task(host())
    server = await asyncio.wait_for(started, DEADLINE)
    task.cancel()
    await asyncio.wait([task], timeout=DEADLINE)
    assert task.cancelled()
    assert not psutil.pid_exists(server)


async def test_users_get_their_roles_and_their_own_instances(tmp_path):
    team = {
        **config(scope="user"),
        "auth": {"keys": str(tmp_path / "keys.json")},
        "roles": {"dev": {"allow": ["a__inspect"]}},
    }
    async with (
        trunkline.Gateway(team) as gateway,
        gateway.connect(user="ann", roles=["dev"]) as ann,
        gateway.connect(user="bob", roles=["dev"]) as bob,
    ):
        assert [tool["name"] for tool in await ann.list_tools()] == ["a__inspect"]
        pids = {(await each.call_tool("a__inspect"))["structuredContent"]["pid"] for each in (ann, bob)}
        assert len(pids) == 2
        with pytest.raises(trunkline.RpcError, match="Unknown tool"):
            await ann.call_tool("a__echo")


async def test_mistakes_are_named(tmp_path):
    with pytest.raises(trunkline.ConfigError, match="names no server"):
        trunkline.Gateway({"mcpServers": {"a": {}}})
    with pytest.raises(trunkline.ConfigError, match="from_file"):
        trunkline.Gateway("config.json")
    with pytest.raises(trunkline.ConfigError, match="audit file"):
        async with trunkline.Gateway({"audit": str(tmp_path / "no" / "audit")}):
            pass
    with pytest.raises(RuntimeError, match="not running"):
        trunkline.Gateway({}).connect()
    async with trunkline.Gateway({}) as gateway:
        with pytest.raises(ValueError, match="auth"):
            gateway.connect(user="ann")
