"""A reload loses no task, question or call, and restarts only what has to be."""

import asyncio

import pytest

from tests.robustness.test_reloads import save
from tests.robustness.watch import config, ended, failure, is_running, pid_of
from tests.support.clients import ANSWERS, CAPABILITIES, connect, text_of
from tests.support.polling import eventually
from tests.support.redis import RedisServer
from tests.support.scripted import LEGACY, MODERN, entry
from tests.support.scripted_tasks import TASKS

pytestmark = pytest.mark.anyio
WITH_TASKS = {**CAPABILITIES, "extensions": {TASKS: {}}}


async def start_task(client, tool, **arguments):
    params = {"name": "a__job", "arguments": {"tool": tool, "arguments": arguments}}
    result = await client.request("tools/call", params if client.modern else {**params, "task": {}})
    return {"taskId": result.get("task", result)["taskId"]}


async def test_an_edit_that_the_server_would_not_notice_holds_at_once_and_restarts_nothing(gateways):
    gateway = gateways.stdio(config(a=entry(LEGACY)))
    async with connect(gateway) as client:
        pid = await pid_of(client, "a")
        task = await start_task(client, "wait", gate="g")
        edit = {"exclude": ["big"], "rename": {"echo": "say"}, "prefix": "b", "cache": {"count": 60}}
        await save(gateway, config(a=entry(LEGACY, **edit)))
        names = await client.names()
        assert "b__say" in names and not {"b__big", "b__echo", "a__echo"} & set(names)
        assert await client.report("b__count") == await client.report("b__count")
        await client.report("b__release", gate="g")
        assert not (await client.request("tasks/result", task)).get("isError")
        assert await pid_of(client, "b") == pid

        await save(gateway, config(a=entry(LEGACY, timeout=1)))
        assert "timed out after 1 s" in await failure(client, "a__wait")
        assert is_running(pid)
        await save(gateway, config(a=entry(LEGACY, idle=0.1)))
        await ended(pid)


@pytest.mark.parametrize("removed", [False, True])
async def test_an_old_instance_keeps_its_tasks_until_they_are_fetched_or_cancelled(gateways, removed):
    gateway = gateways.stdio(config(a=entry(LEGACY, label="old")))
    async with connect(gateway) as client:
        old = await pid_of(client, "a")
        done, endless = await start_task(client, "inspect"), await start_task(client, "wait")
        await save(gateway, config() if removed else config(a=entry(LEGACY, label="new")))
        # The new process gives its first task the same id as the old one did.
        later = [] if removed else [await start_task(client, "inspect")]
        listed = (await client.request("tasks/list"))["tasks"]
        assert sorted(each["taskId"] for each in listed) == sorted(
            each["taskId"] for each in (done, endless, *later)
        )
        assert (await client.request("tasks/get", endless))["status"] == "working"
        assert (await client.request("tasks/cancel", endless))["status"] == "cancelled"
        results = [await client.request("tasks/result", task) for task in (*later, done)]
        assert [each["structuredContent"]["label"] for each in results] == ["new"] * len(later) + ["old"]
        await ended(old)


async def test_a_modern_task_outlives_its_servers_replacement(gateways):
    gateway = gateways.http(config(a=entry(MODERN)))
    async with connect(gateway, MODERN, capabilities=WITH_TASKS) as client:
        old = await pid_of(client, "a")
        task = await start_task(client, "ask")
        await save(gateway, config(a=entry(MODERN, label="new")))

        async def state_if(status):
            state = await client.request("tasks/get", task)
            return state if state["status"] == status else None

        asked = await eventually(lambda: state_if("input_required"))
        await client.request("tasks/update", {**task, **await client.respond_to(asked)})
        assert "Ada" in text_of((await eventually(lambda: state_if("completed")))["result"])
        await ended(old)


@pytest.mark.parametrize(
    ("server", "revision", "removed"),
    [(LEGACY, LEGACY, False), (LEGACY, MODERN, True), (MODERN, MODERN, False), (MODERN, MODERN, True)],
)
async def test_an_open_question_is_answered_to_the_instance_that_asked(gateways, server, revision, removed):
    gateway = gateways.stdio(config(a=entry(server)))

    async def answer(method, params):
        await save(gateway, config() if removed else config(a=entry(server, label="new")))
        await asyncio.to_thread(gateway.wait_for_log, "Applied" if removed else r"(?s)a: ready.*a: ready")
        assert is_running(old)
        return ANSWERS["form"]

    async with connect(gateway, revision, answer=answer) as client:
        old = await pid_of(client, "a")
        assert "Ada" in text_of(await client.call("a__ask"))
        await ended(old)


async def test_no_cached_call_fails_in_a_reload_with_redis(gateways, tmp_path):
    with RedisServer(tmp_path) as redis:

        def settings(label):
            return {**config(a=entry(label=label, cache={"echo": 60})), "redis": redis.url}

        gateway = gateways.stdio(settings("0"))
        async with connect(gateway) as client:
            await client.names()
            is_over = False

            async def call_on(number):
                while not is_over:
                    number += 100
                    assert await client.report("a__echo", x=number) == {"x": number}

            callers = [client.spawn(call_on(number)) for number in range(8)]
            for label in "123":
                await save(gateway, settings(label))
            is_over = True
            await asyncio.gather(*callers)


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_subscription_outlasts_an_edit_that_breaks_its_server(gateways, revision):
    gateway = gateways.stdio(config(a=entry(revision)))
    async with connect(gateway, revision) as client:
        await client.subscribe("a+note://first")
        await save(gateway, config(a=entry(revision) | {"command": "a-misspelt-command"}))
        assert "a-misspelt-command" in await failure(client, "a__echo")
        await save(gateway, config(a=entry(revision, label="mended")))
        await client.report("a__until", watched="note://first")
        await client.report("a__touch", uri="note://first")
        assert await client.notified("notifications/resources/updated")
