"""A legacy server that does not link its questions to calls: each reaches its own caller, or nobody."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from tests.fidelity.rig import reachable
from tests.fidelity.test_refusals import refusal
from tests.robustness.test_reloads import save
from tests.support import naive_server
from tests.support.clients import connect
from tests.support.clock import advance, movable
from tests.support.polling import eventually
from tests.support.scripted import LEGACY, MODERN, entry
from tests.support.scripted_tools import FORM, SAMPLING

pytestmark = pytest.mark.anyio

ERAS = [LEGACY, MODERN]


def named(name):
    return {"action": "accept", "content": {"name": name}}


@asynccontextmanager
async def two_clients(gateway, revision):
    """Both send the same `clientInfo`, and answer with their own names."""
    async with (
        connect(gateway, revision, answer=lambda *_: named("ada")) as ada,
        connect(gateway, revision, answer=lambda *_: named("bob")) as bob,
    ):
        await ada.list()
        yield ada, bob


@pytest.fixture
def naive(gateways, tmp_path):
    """A gateway before `naive_server`, whose gates are files in `tmp_path`."""
    return gateways.http({"mcpServers": {"a": naive_server.entry(tmp_path)}}, env=movable(tmp_path))


async def running(client, folder, tool, gate):
    call = client.spawn(client.call(tool, {"gate": gate}))
    await eventually((folder / f"at {gate}").exists)
    return call


@pytest.mark.parametrize("revision", ERAS)
async def test_a_question_during_anothers_call_is_refused(naive, tmp_path, revision):
    async with two_clients(naive, revision) as (ada, bob):
        asking = await running(ada, tmp_path, "a__ask", "question")
        await running(bob, tmp_path, "a__read", "never")
        (tmp_path / "question").touch()

        assert "cannot tell" in json.dumps(await asking)
        assert ada.questions == bob.questions == []


@pytest.mark.parametrize("revision", ERAS)
async def test_an_abandoned_calls_question_and_log_reach_nobody_else(naive, tmp_path, revision):
    async with two_clients(naive, revision) as (ada, bob):
        await bob.set_log_level("debug")
        (await running(ada, tmp_path, "a__ask", "question")).cancel()
        await eventually((tmp_path / "cancelled").exists)
        reading = await running(bob, tmp_path, "a__read", "answered")
        (tmp_path / "question").touch()

        await reading
        assert bob.questions == bob.received("notifications/message") == []


async def test_a_question_outside_any_call_does_not_go_to_the_last_caller(naive, tmp_path):
    async with two_clients(naive, LEGACY) as (ada, bob):
        await ada.call("a__ask_later", {"gate": "question"})
        await bob.call("a__read")
        (tmp_path / "question").touch()

        await eventually((tmp_path / "answered").exists)
        assert bob.questions == bob.received("notifications/message") == []


async def test_a_tasks_question_does_not_go_to_another_caller(naive, tmp_path):
    async with two_clients(naive, LEGACY) as (ada, bob):
        await ada.request("tools/call", {"name": "a__ask_later", "arguments": {"gate": "go"}, "task": {}})
        reading = await running(bob, tmp_path, "a__read", "answered")
        (tmp_path / "go").touch()

        await reading
        assert bob.questions == []


# A server that replies in JSON asks on its GET stream.
@pytest.mark.parametrize("transport", ["stdio", "sse", "json"])
@pytest.mark.parametrize("revision", ERAS)
async def test_clients_who_call_at_once_are_each_asked_their_own(gateways, revision, transport):
    rounds = [{"a": FORM}, {"b": SAMPLING}]
    with reachable(transport, LEGACY) as settings:
        async with two_clients(gateways.http({"mcpServers": {"a": settings}}), revision) as (ada, bob):
            results = await asyncio.gather(*(each.report("a__ask", rounds=rounds) for each in [ada, bob] * 5))

    assert results == [{"answers": [{"a": named(name)}, {"b": named(name)}]} for name in ["ada", "bob"] * 5]


async def test_a_question_gets_one_answer_when_its_clients_calls_are_cancelled_together(gateways):
    async def leave(*_):
        for call in calls:
            call.cancel()
        await asyncio.Event().wait()

    async with connect(gateways.stdio({"mcpServers": {"a": entry(LEGACY)}}), answer=leave) as client:
        pid = (await client.report("a__inspect"))["pid"]
        calls = [client.spawn(client.call("a__wait")) for _ in range(3)]
        await client.report("a__until", event="waiting at never", times=3)
        calls.append(client.spawn(client.call("a__ask")))
        await client.notified("notifications/cancelled")

        # The server ends at a second answer.
        assert (await client.report("a__inspect"))["pid"] == pid


async def test_a_tool_whose_question_was_refused_takes_turns_from_then_on(naive, tmp_path):
    async with two_clients(naive, MODERN) as (ada, bob):
        first = [await running(each, tmp_path, "a__ask", gate) for each, gate in [(ada, "a"), (bob, "b")]]
        (tmp_path / "a").touch()
        assert "cannot tell" in json.dumps(await first[0])
        (tmp_path / "b").touch()
        await first[1]

        again = await asyncio.gather(ada.report("a__ask"), bob.report("a__ask"))
        assert [each["result"] for each in again] == [named("ada"), named("bob")]


async def test_a_client_that_never_answers_loses_its_turn(naive):
    async with two_clients(naive, MODERN) as (ada, bob):
        assert (await ada.once("tools/call", {"name": "a__ask"}))["resultType"] == "input_required"
        assert await bob.report("a__read") == {}
        waiting = bob.spawn(bob.report("a__ask"))
        advance(naive, 10)

        assert (await asyncio.wait_for(waiting, 8))["result"] == named("bob")


async def test_an_abandoned_call_holds_up_questions_only_for_a_while(gateways, tmp_path):
    gateway = gateways.http({"mcpServers": {"a": entry(LEGACY)}}, env=movable(tmp_path))
    async with two_clients(gateway, LEGACY) as (ada, bob):
        call = ada.spawn(ada.call("a__wait"))
        await ada.report("a__until", event="waiting at never")
        call.cancel()
        await ada.report("a__until", event="cancelled at never")
        assert "cannot tell" in await refusal(bob.call("a__ask"))
        waiting = bob.spawn(bob.report("a__ask"))
        advance(gateway, 30)

        assert await asyncio.wait_for(waiting, 20) == {"answer": named("bob")}


async def test_a_result_in_flight_while_a_question_was_open_is_not_cached(gateways):
    is_asked, may_answer = asyncio.Event(), asyncio.Event()

    async def ponder(*_):
        is_asked.set()
        await may_answer.wait()
        return named("ada")

    gateway = gateways.http({"mcpServers": {"a": entry(LEGACY, cache={"count": 600})}})
    async with connect(gateway, answer=ponder) as client:
        asking = client.spawn(client.call("a__ask"))
        await is_asked.wait()
        during = [(await client.report("a__count"))["count"] for _ in range(2)]
        may_answer.set()
        await asking
        after = [(await client.report("a__count"))["count"] for _ in range(2)]

    assert (during, after) == ([1, 2], [3, 3])


async def test_a_series_of_abandoned_calls_keeps_no_call_waiting_for_ever(naive, tmp_path):
    async with two_clients(naive, LEGACY) as (ada, bob):
        await bob.call("a__ask")
        asking = None
        for number in range(4):
            (tmp_path / "cancelled").unlink(missing_ok=True)
            (await running(ada, tmp_path, "a__read", f"never {number}")).cancel()
            await eventually((tmp_path / "cancelled").exists)
            asking = asking or bob.spawn(bob.call("a__ask"))
            await bob.request("ping")
            advance(naive, 20)
        async with asyncio.timeout(8):
            await asking
        assert ada.questions == []


async def test_a_tool_is_still_known_to_ask_after_its_server_is_replaced(naive, tmp_path):
    async with two_clients(naive, MODERN) as (ada, bob):
        await ada.call("a__ask")
        await save(naive, {"mcpServers": {"a": naive_server.entry(tmp_path, env={"EDITED": "1"})}})
        reading = await running(bob, tmp_path, "a__read", "read")
        asking = ada.spawn(ada.report("a__ask"))
        # Past the head start that a tool gets of which nothing is known.
        assert not (await asyncio.wait([asking], timeout=1))[0]
        (tmp_path / "read").touch()
        await reading
        assert (await asking)["result"] == named("ada")


@pytest.mark.parametrize("is_known", [False, True])
async def test_a_long_abandoned_calls_question_does_not_go_to_a_tool_that_never_asked(
    naive, tmp_path, is_known
):
    async with two_clients(naive, LEGACY) as (ada, bob):
        await (ada.call("a__ask") if is_known else bob.call("a__read"))
        (tmp_path / "answered").unlink(missing_ok=True)
        (await running(ada, tmp_path, "a__ask", "question")).cancel()
        await eventually((tmp_path / "cancelled").exists)
        advance(naive, 40)
        reading = await running(bob, tmp_path, "a__read", "answered")
        (tmp_path / "question").touch()

        await reading
        assert bob.questions == []
