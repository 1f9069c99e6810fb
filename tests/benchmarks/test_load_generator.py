"""A gateway must not be able to win the benchmark by answering wrongly."""

import asyncio

import pytest

from benchmarks.load.client import Client
from benchmarks.load.rounds import run_calls
from benchmarks.load.transports import Failure, StreamableHttp
from benchmarks.load.workloads import Calls, Lists, confirmations, pings, prompts, reads
from benchmarks.server.http import Connection
from benchmarks.server.replies import Replies

pytestmark = pytest.mark.anyio


class Tampered(Replies):
    """The test server, with one piece of its replies replaced."""

    def __init__(self, era, old, new):
        super().__init__(era, tools=3)
        self.old, self.new = old, new

    def to(self, data):
        return [message.replace(self.old, self.new) for message in super().to(data)]


async def load(replies, workload, era="legacy", streams=True, cached=False, confirms=False):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(replies, streams), "127.0.0.1", 0)
    client = Client(StreamableHttp(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"), era)
    try:
        await client.open(confirms)
        return await run_calls(await workload(client, cached), callers=4, calls=20)
    finally:
        client.transport.close()
        server.close()


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_right_replies_are_all_counted(era, streams):
    for workload in (Calls(records=500, prose=500, padding=500, progress=streams), Lists(3), reads, prompts):
        assert len(await load(Replies(era, tools=3), workload, era, streams)) == 20


async def test_the_same_value_in_other_bytes_is_right():
    assert len(await load(Tampered("legacy", b"0.25", b" 2.5e-1"), Calls(records=500))) == 20


@pytest.mark.parametrize(
    ("workload", "old", "new", "complaint"),
    [
        (Calls(), b'"t13 ', b'"t14 ', "expected t13 0, got t14 0"),
        (Calls(), b'"id":9,', b'"id":999,', "a reply to no request"),
        (Calls(), b'"result":{"content"', b'"error":{"content"', "error"),
        (Calls(), b'{"content"', b'{"isError":true,"content"', "the tool failed"),
        (Calls(), b'{"content"', b"{content", "not a message"),
        (Calls(records=500), b"customer 1000003", b"customer 1000004", "payload was changed"),
        (Calls(prose=500), b"quotes", b"Quotes", "payload was changed"),
        (Calls(progress=True), b"notifications/progress", b"notifications/other", "progress was not relayed"),
        (Lists(3), b'"integer"', b'"number"', "expected"),
        (Lists(3), b"in archive2", b"in archive9", "expected"),
        (Lists(3), b"find_ticket_2", b"find_ticket_3", "expected"),
        (Lists(4), b"", b"", "expected 4, got 3"),
        (reads, b"short note", b"wrong note", "expected A short note"),
        (prompts, b'"t7"', b'"t8"', "expected t7, got t8"),
        (pings, b'"result":{}', b'"result":[]', "expected"),
    ],
)
async def test_a_wrong_reply_fails_the_round(workload, old, new, complaint):
    with pytest.raises(Failure, match=complaint):
        await load(Tampered("legacy", old, new), workload)


async def test_a_relayed_call_does_not_pass_for_a_cache_hit():
    with pytest.raises(Failure, match="reached the server"):
        await load(Replies("legacy", tools=3), Calls(repeats=2), cached=True)


async def test_a_call_without_a_question_does_not_pass_for_a_confirmed_one():
    with pytest.raises(Failure, match="without a question"):
        await load(Replies("legacy", tools=3), confirmations, confirms=True)
