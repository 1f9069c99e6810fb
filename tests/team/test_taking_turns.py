"""On a shared instance, one user's burst neither stalls another user nor is slowed for no reason."""

import asyncio
import random
from itertools import accumulate

import pytest

from tests.fidelity.rig import with_users
from tests.robustness.watch import logged
from tests.support import naive_server
from tests.support.clients import connect
from tests.support.polling import eventually
from tests.support.scripted import LEGACY, MODERN, entry
from trunkline.util.fair_queue import FairQueue

pytestmark = pytest.mark.anyio


@pytest.fixture
def gates(tmp_path):
    """A folder that a confined server can write, since the config is not in it."""
    (folder := tmp_path / "gates").mkdir()
    return folder


@pytest.mark.parametrize(("blocking", "seconds"), [(True, 0.05), (False, 0.05), (True, 0.4), (False, 0.4)])
async def test_a_user_is_served_in_turn_behind_anothers_burst(gateways, gates, blocking, seconds):
    server = naive_server.entry(gates, blocking=blocking, scope="shared", timeout=3)
    gateway, ada, bob = with_users(gateways, {"a": server})
    async with connect(gateway, MODERN, headers=ada) as ada, connect(gateway, MODERN, headers=bob) as bob:
        await ada.list()
        burst = [ada.spawn(ada.call("a__work", {"seconds": seconds})) for _ in range(300)]
        await eventually(lambda: sum(call.done() for call in burst) >= 0.5 / seconds)

        for _ in range(2):
            assert await bob.report("a__work", seconds=seconds) == {}


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_clients_take_turns_without_auth_too(gateways, gates, revision):
    gateway = gateways.http({"mcpServers": {"a": naive_server.entry(gates, timeout=3)}})
    await logged(gateway, "a: ready")
    async with connect(gateway, revision, name="ada") as ada, connect(gateway, revision, name="bob") as bob:
        await bob.report("a__work", seconds=0.05)
        burst = [ada.spawn(ada.call("a__work", {"seconds": 0.05})) for _ in range(300)]
        await eventually(lambda: sum(call.done() for call in burst) >= 10)

        assert await bob.report("a__work", seconds=0.05) == {}


async def test_a_cached_read_does_not_join_one_that_waits_behind_anothers_burst(gateways, gates):
    server = naive_server.entry(gates, blocking=True, scope="shared", cache={"work": 60})
    gateway, ada, bob = with_users(gateways, {"a": server})
    async with connect(gateway, MODERN, headers=ada) as ada, connect(gateway, MODERN, headers=bob) as bob:
        await ada.list()
        lengths = [0.05 + number / 1e6 for number in range(200)]
        burst = [ada.spawn(ada.call("a__work", {"seconds": seconds})) for seconds in lengths]
        await eventually(lambda: sum(call.done() for call in burst) >= 20)

        assert await bob.report("a__work", seconds=lengths[-1]) == {}
        assert sum(call.done() for call in burst) < 100


async def test_one_users_long_waits_run_in_parallel_and_hold_up_nothing(gateways):
    gateway, ada, _ = with_users(gateways, {"a": entry(LEGACY, scope="shared")})
    async with connect(gateway, MODERN, headers=ada) as ada:
        waits = [ada.spawn(ada.report("a__wait", gate="g")) for _ in range(300)]

        await ada.report("a__until", event="waiting at g", times=300)
        await ada.report("a__release", gate="g")
        assert await asyncio.gather(*waits) == ["passed g"] * 300


async def most_at_once(gateways, lengths):
    """Call for sleeps of these lengths all at once, and return how many the server had at one time."""
    gateway, ada, _ = with_users(gateways, {"a": entry(LEGACY, scope="shared")})
    async with connect(gateway, MODERN, headers=ada) as ada:
        await ada.report("a__sleep", seconds=lengths[0])
        await asyncio.gather(*(ada.report("a__sleep", seconds=seconds) for seconds in lengths[1:]))
        events = (await ada.report("a__until", event="awake"))["events"]
    print(most := max(accumulate((event == "asleep") - (event == "awake") for event in events)))
    return most


async def test_a_parallel_server_keeps_its_throughput(gateways):
    # A server that does one thing at a time gets four.
    assert await most_at_once(gateways, [0.2] * 300) >= 16


async def test_so_does_one_whose_calls_differ_in_length(gateways):
    chance = random.Random(0)
    assert await most_at_once(gateways, [0, *(chance.uniform(0.3, 1) for _ in range(150))]) >= 16


async def test_free_places_go_round_the_users():
    queue, order = FairQueue(1), []

    async def work(user):
        await queue.enter(user)
        order.append(user)
        await asyncio.sleep(0)
        queue.leave(user)

    await asyncio.gather(*map(work, "aaaabbc"))
    assert "".join(order) == "aabcaba"


@pytest.mark.parametrize("seed", range(20))
async def test_cancelled_waiters_neither_leak_a_place_nor_pass_the_limit(seed):
    chance, queue = random.Random(seed), FairQueue(3)

    async def work(user):
        await queue.enter(user)
        try:
            assert queue.taken <= 3
            await asyncio.sleep(0)
        finally:
            queue.leave(user)

    tasks = [asyncio.create_task(work(chance.randrange(4))) for _ in range(60)]
    for task in chance.sample(tasks[:30], 20):
        await asyncio.sleep(0)
        task.cancel()
    await asyncio.wait(tasks, timeout=30)
    assert all(task.cancelled() or task.result() is None for task in tasks)
    assert (queue.taken, queue.has_waiters) == (0, False)
