"""Calls that overlap, on both stores."""

import asyncio

import pytest

from tests.cache.stage import Sink, is_hit
from trunkline.protocol.errors import RpcError, ServerFailure

pytestmark = pytest.mark.anyio


@pytest.fixture
async def stage(staged):
    stage = staged()
    stage.server.hold()
    return stage


async def flight(stage, **leader):
    """Return a call, another that has joined it, and their request."""
    first = stage.get(**leader)
    request = await stage.server.next()
    second = stage.get(sink=leader.get("sink") and Sink())
    await stage.settle()
    return first, second, request


async def test_500_identical_calls_become_one(stage):
    calls = [stage.get() for _ in range(500)]
    await stage.settle()
    (await stage.server.next()).answer({"n": 7})
    assert [result["n"] for result in await asyncio.gather(*calls)] == [7] * 500
    assert (stage.server.calls, stage.counters.cache_hits) == (1, 499)


async def test_the_others_get_the_answer_when_the_first_caller_leaves(stage):
    sink = Sink()
    first, second, request = await flight(stage, sink=sink)
    request.call.sink.notify("before", {})
    first.cancel()
    await stage.settle()
    request.call.sink.notify("after", {})
    request.answer({"n": 7})
    assert (await second)["n"] == 7
    assert sink.heard == ["before"]


@pytest.mark.parametrize("order", [1, -1])
async def test_the_call_is_cancelled_when_all_leave(stage, order):
    *calls, request = await flight(stage)
    for call in calls[::order]:
        assert not request.reply.cancelled()
        call.cancel()
        await stage.settle()
    assert request.reply.cancelled()
    stage.server.always({"n": 8})
    assert await stage.get() == {"n": 8}


@pytest.mark.parametrize("error", [RpcError(-32602, "no", {"uri": "a"}), ServerFailure("down")])
async def test_an_error_reaches_all_and_is_not_stored(stage, error):
    *calls, request = await flight(stage)
    request.answer(error)
    assert await asyncio.gather(*calls, return_exceptions=True) == [error, error]
    stage.server.always({"n": 8})
    assert await stage.get() == {"n": 8}


@pytest.mark.parametrize(
    "personal",
    [
        {"resultType": "input_required"},
        {"resultType": "task"},
        RpcError(-32021, "no"),
        RpcError(-32042, "visit"),
    ],
)
async def test_what_is_meant_for_one_caller_is_not_shared(stage, personal):
    first, second, request = await flight(stage)
    stage.server.always({"n": 8})
    request.answer(personal)
    assert await second == {"n": 8}
    await asyncio.wait([first])
    assert (first.exception() is not None) == isinstance(personal, RpcError)


@pytest.mark.parametrize("leader_stays", [True, False])
async def test_a_question_sends_the_others_to_the_server_at_once(stage, leader_stays):
    sink = Sink()
    first, second, request = await flight(stage, sink=sink)
    request.call.record.asked = True
    stage.server.always({"n": 8})
    if leader_stays:
        assert await request.call.sink.ask("question", {}) == {"action": "accept"}
        assert await second == {"n": 8}
        request.answer({"n": "personal"})
        assert await first == {"n": "personal"}
    else:
        first.cancel()
        await stage.settle()
        with pytest.raises(RpcError, match="has left"):
            await request.call.sink.ask("question", {})
        assert await second == {"n": 8}
        assert request.reply.cancelled()
    assert sink.heard == ["question"] * leader_stays
    assert (await stage.get())["n"] == 8


async def test_a_failure_over_a_question_is_the_first_callers_alone(stage):
    first, second, request = await flight(stage)
    request.call.record.asked = True
    stage.server.always({"n": 8})
    failure = ServerFailure("it needs an answer that it did not get")
    request.answer(failure)
    assert await asyncio.gather(first, second, return_exceptions=True) == [failure, {"n": 8}]


async def test_a_question_in_another_call_spoils_this_one_too(stage):
    first, second, request = await flight(stage)
    request.call.record.asked = True
    stage.server.always({"n": 8})
    request.answer({"n": 7})
    assert await asyncio.gather(first, second) == [{"n": 7}, {"n": 8}]
    assert (await stage.get())["n"] == 8


async def test_a_read_from_before_a_write_is_neither_joined_nor_stored(stage):
    early = stage.get()
    request = await stage.server.next()
    stage.server.always({})
    await stage.write()
    stage.server.always({"isError": True})
    assert await stage.get() == {"isError": True}
    request.answer({"n": "old"})
    await early
    assert await stage.get() == {"isError": True}


@pytest.mark.parametrize("end", [{}, RpcError(1, "no"), ServerFailure("down"), "cancel"])
async def test_a_write_drops_entries_when_it_is_sent_and_however_it_ends(staged, end):
    stage = staged()
    await stage.get()
    stage.server.hold()
    writing = stage.write()
    request = await stage.server.next()
    stage.server.always({})
    assert [is_hit(await stage.get()) for _ in range(2)] == [False, True]
    writing.cancel() if end == "cancel" else request.answer(end)
    await asyncio.gather(writing, return_exceptions=True)
    assert not is_hit(await stage.get())


async def test_an_older_call_does_not_undo_a_refresh(stage):
    early = stage.get()
    request = await stage.server.next()
    stage.server.always({"n": "new"})
    assert await stage.get(refresh=True) == {"n": "new"}
    request.answer({"n": "old"})
    await early
    assert (await stage.get())["n"] == "new"


@pytest.mark.parametrize(("ttl", "calls"), [(0, 2), (90_000, 1)])
async def test_reads_share_an_answer_only_if_the_server_lets_it_be_kept(staged, ttl, calls):
    stage = staged(modern=True)
    stage.server.hold()
    reads = [stage.read(), stage.read()]
    await stage.settle()
    stage.server.always({"ttlMs": ttl})
    (await stage.server.next()).answer({"ttlMs": ttl})
    await asyncio.gather(*reads)
    assert stage.server.calls == calls
