"""A snapshot is listed at once and trusted by no call, and a failing server is shown as failing."""

import gc
import json
import time
import weakref
from contextlib import suppress

import pytest

import trunkline
from tests.robustness.remote import remote
from tests.robustness.watch import calls, ended, snapshots_saved
from tests.support.polling import eventually
from tests.support.programs import free_port
from tests.support.scripted import LEGACY, entry, listening
from tests.team.crew import Team
from trunkline.core.caller import local_caller
from trunkline.protocol.errors import RpcError

pytestmark = pytest.mark.anyio


def behind(script, **options):
    """An entry whose server starts after a line of shell."""
    server = entry(LEGACY, **options)
    return {
        **server,
        "command": "sh",
        "args": ["-c", f'{script}; exec "$0" "$@"', server["command"], *server["args"]],
    }


def gateway_of(server, **options):
    return trunkline.Gateway({"mcpServers": {"a": server}}, **options)


async def names(session):
    return [tool["name"] for tool in await session.list_tools()]


async def pid_in(session):
    return (await session.call_tool("a__inspect", {}))["structuredContent"]["pid"]


async def test_a_list_does_not_wait_for_a_server_that_has_a_snapshot(tmp_path):
    (gate := tmp_path / "gate").touch()
    server = behind(f'until [ -e "{gate}" ]; do sleep 0.05; done')
    async with gateway_of(server) as gateway, gateway.connect() as session:
        first = await names(session)
        await snapshots_saved()
    gate.unlink()
    async with gateway_of(server) as gateway, gateway.connect() as session:
        assert gateway.catalog.backends["a"].expect(local_caller(), "tools") is None
        assert await names(session) == first != []


async def test_a_call_that_starts_a_server_is_judged_by_its_live_definition(tmp_path):
    def list_echo(**fields):
        tools = [{"name": name, "inputSchema": {"type": "object"}, **fields} for name in ("mine", *more)]
        catalog.write_text(json.dumps({"tools": tools}))

    def note(route, forward):
        async def handle(call):
            result = await forward(call)
            sent_as.append(route.definition["description"])
            return result

        return handle

    catalog, sent_as, more = tmp_path / "catalog.json", [], ["gone"]
    server = entry(LEGACY, lazy=True, catalog=str(catalog))
    list_echo(description="old")
    async with gateway_of(server) as gateway, gateway.connect() as session:
        await pid_in(session)
        await snapshots_saved()
    list_echo(description="new")
    async with gateway_of(server, middleware=[note]) as gateway, gateway.connect() as session:
        await session.call_tool("a__mine", {})
        assert sent_as == ["new"]
    more.clear()
    list_echo(description="new")
    async with gateway_of(server) as gateway, gateway.connect() as session:
        assert "a__gone" in await names(session)
        with pytest.raises(RpcError, match="Unknown tool: a__gone"):
            await session.call_tool("a__gone", {})


async def test_a_lazy_server_that_crashes_is_failing_in_later_runs_too_until_it_works(tmp_path):
    broken = tmp_path / "broken"
    server, began = behind(f'[ -e "{broken}" ] && exit 3', lazy=True), time.time()
    async with gateway_of(server) as gateway, gateway.connect() as session:
        await pid_in(session)
        await snapshots_saved()
    broken.touch()
    async with gateway_of(server) as gateway, gateway.connect() as session:
        assert (await session.call_tool("a__echo", {}))["isError"]
        await eventually(lambda: gateway.status()[0].state == "failing")
    async with gateway_of(server) as gateway, gateway.connect() as session:
        (status,) = gateway.status()
        assert (status.state, "3" in status.error) == ("failing", True)
        assert began < status.failed_at < time.time()
        broken.unlink()
        await pid_in(session)
        assert (gateway.status()[0].state, gateway.status()[0].failed_at) == ("ready", None)


async def test_a_remote_server_that_goes_down_is_failing_until_it_is_back():
    with listening("http", LEGACY, port=(port := free_port())) as url:
        gateway = await gateway_of({"url": url}).__aenter__()
        async with gateway.connect() as session:
            await pid_in(session)
    try:
        async with gateway.connect() as session:
            assert (await session.call_tool("a__echo", {}))["isError"]
            assert (await eventually(lambda: gateway.catalog.backends["a"].status().failure)).cause
            assert gateway.status()[0].state in ("failing", "backoff")
            with listening("http", LEGACY, port=port):
                await pid_in(session)
                assert gateway.status()[0].state == "ready"
    finally:
        await gateway.__aexit__()


async def test_a_restart_replaces_the_process_and_frees_the_old_instance_without_the_collector():
    async with gateway_of(entry(LEGACY)) as gateway, gateway.connect() as session:
        backend, old = gateway.catalog.backends["a"], await pid_in(session)
        instance = backend.pool.shared
        parts = [weakref.ref(each) for each in (instance, instance.lifecycle, instance.sender)]
        del instance
        gc.disable()
        try:
            backend.restart()
            assert await pid_in(session) != old
            await ended(old)
            await eventually(lambda: [part() for part in parts] == [None] * len(parts))
        finally:
            gc.enable()


@pytest.mark.parametrize(("code", "cause"), [(500, "500"), (401, "login"), (503, "no database")])
async def test_a_remote_server_that_answers_with_errors_is_failing_until_a_call_works(code, cause):
    def refuse(handler):
        return handler.fail(cause, code) if code == 503 else handler.answer(code)

    with remote() as server:
        async with gateway_of({"url": server.url}) as gateway, gateway.connect() as session:
            await session.call_tool("a__work", {})
            server.faults.extend([refuse] * 3)
            with suppress(RpcError):
                assert (await session.call_tool("a__work", {}))["isError"]
            # It still answers the ping that follows a refusal.
            await eventually(lambda: server.seen[-1][0] == "ping")
            await eventually(
                lambda: not gateway.catalog.backends["a"].pool.shared.lifecycle.connection.pending
            )
            (status,) = gateway.status()
            assert status.state == "failing" and cause in status.error
            server.faults.clear()
            assert not (await session.call_tool("a__work", {})).get("isError")
            assert gateway.status()[0].state == "ready"


async def test_a_personal_server_that_crashes_at_each_start_is_failing_after_its_user_has_gone(tmp_path):
    team = Team(tmp_path, {"a": behind("echo no licence >&2; exit 3", env={"NAME": "${user}"})})
    async with trunkline.Gateway.from_file(team.path) as gateway:
        async with gateway.connect(user="ada", roles=["dev"]) as session:
            assert await names(session) == []
        gateway.end_user("ada")
        (status,) = gateway.status()
        assert status.state == "failing" and "no licence" in status.error


async def test_a_call_is_not_sent_on_a_snapshot_while_the_live_list_fails(tmp_path):
    broken, record = tmp_path / "broken", tmp_path / "record"
    server = entry(LEGACY, lazy=True, lists_fail_while=str(broken), record=str(record))
    async with gateway_of(server) as gateway, gateway.connect() as session:
        await pid_in(session)
        await snapshots_saved()
    broken.touch()
    async with gateway_of(server) as gateway, gateway.connect() as session:
        for _ in range(2):
            result = await session.call_tool("a__echo", {})
            assert "The index is being rebuilt" in result["content"][0]["text"]
        assert "messages" in await session.get_prompt("a__greet")
        broken.unlink()
        assert not (await session.call_tool("a__echo", {})).get("isError")
    assert len(calls(record, "echo")) == 1


async def test_a_server_that_closes_its_input_before_it_crashes_is_shown_with_its_exit_code():
    async with gateway_of(behind("read request; exec 0<&-; sleep 0.3; exit 3")) as gateway:
        await eventually(lambda: gateway.status()[0].state == "failing")
        assert "exited with code 3" in gateway.status()[0].error
