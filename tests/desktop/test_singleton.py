"""`singleton`: one process for all of a user's windows."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, suppress

import psutil
import pytest

from tests.robustness.watch import ended
from tests.support.clients import LEGACY, MODERN, connect, text_of
from tests.support.gateway import trunkline
from tests.support.polling import eventually
from tests.support.programs import ROOT
from tests.support.scripted import entry
from trunkline.core.control import registrations, run_folder

pytestmark = pytest.mark.anyio


def holders():
    return registrations("singleton.*")


def running(label):
    """The processes of the server with this label."""
    return [each.pid for each in psutil.process_iter(["cmdline"]) if label in str(each.info["cmdline"])]


@pytest.fixture
def label():
    """Marks the test's own servers. A holder that would linger after the test is ended."""
    yield os.urandom(8).hex()
    for holder in holders():
        with suppress(psutil.NoSuchProcess):
            psutil.Process(holder.pid).terminate()


async def pid_of(client):
    result = await client.call("a__inspect")
    return None if result.get("isError") else result["structuredContent"]["pid"]


async def test_twenty_windows_that_start_at_once_make_one_process_and_leave_nothing(gateways, label):
    config = gateways.write({"mcpServers": {"a": entry(label=label, singleton=True)}})
    windows = [gateways.stdio(config) for _ in range(20)]

    async def use(window):
        async with connect(window) as client:
            return await pid_of(client)

    (pid,) = set(await asyncio.gather(*map(use, windows)))
    assert pid in running(label)
    assert len(running(label)) == 1
    (holder,) = holders()
    for window in windows[:10]:
        window.process.kill()
    for window in windows[10:]:
        window.process.stdin.close()
    await eventually(lambda: not running(label) and not holders(), 30)
    trunkline("status")
    assert not os.listdir(run_folder())
    await ended(holder.pid)


async def test_it_survives_the_window_that_started_it_and_a_crash_of_its_holder(gateways, label):
    config = {"mcpServers": {"a": entry(label=label, singleton=True)}}
    first = gateways.stdio(config)
    async with connect(first) as client:
        pid = await pid_of(client)
        assert pid
    async with connect(gateways.stdio(config)) as client:
        assert await pid_of(client) == pid
        if sys.platform != "win32":
            for child in psutil.Process(first.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        first.process.kill()
        first.process.wait()
        assert await pid_of(client) == pid
        (gateway,) = json.loads(trunkline("status", "--json").stdout)["gateways"]
        (holder,) = holders()
        assert (gateway["servers"]["a"]["pids"], gateway["servers"]["a"]["singleton"]) == ([pid], holder.pid)
        psutil.Process(holder.pid).kill()
        await eventually(lambda: pid not in running(label))
        new = await eventually(lambda: pid_of(client))
        assert running(label) == [new]
        assert len(holders()) == 1


async def test_it_survives_an_upgrade(gateways, label, tmp_path):
    config = {"mcpServers": {"a": entry(label=label, singleton=True)}}
    old = shutil.copytree(ROOT / "gateway" / "trunkline", tmp_path / "old" / "trunkline")
    (old / "version.py").write_text('__version__ = "0.0.1"')
    before = gateways.stdio(config, env={"PYTHONPATH": str(old.parent)})
    async with connect(before) as old_window:
        pid = await pid_of(old_window)
        (holder,) = holders()
        assert (await holder.ask("status"))["version"] == "0.0.1"
        shutil.rmtree(old)
        async with connect(gateways.stdio(config), MODERN) as new_window:
            assert await pid_of(new_window) == await pid_of(old_window) == pid
            assert "Ada" in str(await new_window.report("a__ask"))


@pytest.mark.parametrize(("server", "clients"), [(LEGACY, LEGACY), (LEGACY, MODERN), (MODERN, LEGACY)])
async def test_questions_and_progress_reach_their_own_window(gateways, label, server, clients):
    config = {"mcpServers": {"a": entry(server, label=label, singleton=True)}}

    async def use(stack, name):
        def answer(method, params):
            return {"action": "accept", "content": {"name": name}}

        return await stack.enter_async_context(connect(gateways.stdio(config), clients, answer=answer))

    async with AsyncExitStack() as stack:
        ada, bob = await use(stack, "Ada"), await use(stack, "Bob")
        assert await pid_of(ada) == await pid_of(bob)
        for _ in range(3):
            of_ada, of_bob = await asyncio.gather(ada.report("a__ask"), bob.report("a__ask"))
            assert ("Ada" in str(of_ada), "Bob" in str(of_bob)) == (True, True)
        await asyncio.gather(
            ada.call("a__progress", {"steps": 2}, meta={"progressToken": "same"}),
            bob.call("a__progress", {"steps": 5}, meta={"progressToken": "same"}),
        )
        assert [len(each.received("notifications/progress")) for each in (ada, bob)] == [2, 5]


async def test_it_gets_only_what_its_entry_names_and_other_settings_get_another(gateways, label):
    def window(value):
        server = entry(label=label, singleton=True, inheritEnv=True, env={"OWN": "${GIVEN}"})
        return connect(gateways.stdio({"mcpServers": {"a": server}}, env={"GIVEN": value, "AMBIENT": "x"}))

    async with window("one") as one, window("two") as two:
        seen = await one.report("a__inspect", env=["OWN", "AMBIENT"])
        assert seen["env"] == {"OWN": "one", "AMBIENT": None}
        assert await pid_of(two) != seen["pid"]
        assert "projects/one" not in str(
            await asyncio.gather(one.call("a__ask", {"kind": "roots"}), return_exceptions=True)
        )
        assert not one.questions


async def test_a_failure_to_start_reaches_the_window_with_its_cause(gateways, label):
    dead = {
        "command": sys.executable,
        "args": ["-S", "-c", "raise SystemExit('no index')"],
        "singleton": True,
    }
    async with connect(gateways.stdio({"mcpServers": {"a": dead}})) as client:
        told = text_of(await client.call("a__search"))
    assert "exited with code 1" in told
    assert "no index" in told


@pytest.mark.skipif(
    not hasattr(os, "geteuid") or os.geteuid() != 0, reason="needs root, to act as another account"
)
@pytest.mark.parametrize("depth", ["short", "long" * 30])
async def test_no_other_account_can_reach_it(gateways, label, monkeypatch, depth):
    with tempfile.TemporaryDirectory() as shared:
        os.chmod(shared, 0o755)
        os.mkdir(home := f"{shared}/{depth}", 0o755)
        monkeypatch.setenv("TRUNKLINE_HOME", home)
        gateway = gateways.stdio({"mcpServers": {"a": entry(label=label, singleton=True)}})
        async with connect(gateway) as client:
            assert await pid_of(client)
            await eventually(registrations)
            for each in registrations("*"):
                for attempt in (f"open({str(each.path)!r})", f"socket(AF_UNIX).connect({each.address!r})"):
                    code = f"from socket import *; import os; os.setuid(65534); {attempt}"
                    ended = subprocess.run(
                        [sys.executable, "-c", code], capture_output=True, text=True, check=False
                    )
                    assert "PermissionError" in ended.stderr
        gateway.stop()
        (holder,) = holders()
        psutil.Process(holder.pid).terminate()
        await eventually(lambda: not holders() and not os.path.exists(holder.address))
