"""What is stored, for whom and for how long, on both stores."""

import msgspec
import pytest

from tests.cache.stage import AGE, Server, is_hit, new_call
from trunkline.config.models import AuthConfig, CacheConfig
from trunkline.protocol import wire
from trunkline.protocol.errors import RpcError, ServerFailure

pytestmark = pytest.mark.anyio
BRIEF = 0.02


async def test_a_repeated_call_is_a_hit_and_is_counted(staged):
    stage = staged()
    assert await stage.get() == {"n": 1}
    await stage.age(BRIEF * 2)
    hit = await stage.get()
    assert hit["n"] == 1
    assert hit["_meta"][AGE] >= BRIEF * 1000
    assert await stage.get("another") == {"n": 2}
    assert (stage.counters.cache_hits, stage.counters.cache_misses) == (1, 2)
    assert stage.counters.cache_seconds_saved > 0


async def test_a_hit_keeps_every_byte_and_each_caller_may_change_their_own(staged):
    stage = staged()
    body = rb'{"big":123456789012345678901234567890,"odd":[NaN,"\ud83d",1.10],"_meta":{"x":1'
    stage.server.always(body + b"}}")
    for hit in (False, True, True):
        call = new_call("tools/call", {})
        result = await stage.send(call, None, "get", True)
        assert wire.encode(result).startswith(body)
        assert call.record.cache_hit == hit
        if hit:
            result["_meta"].clear()
        result.clear()


async def test_instances_and_unknown_parameters_are_part_of_the_key(staged):
    stage = staged()
    await stage.get()
    assert not is_hit(await stage.get(server=Server(stage.settings, "bob")))
    assert not is_hit(await stage.get(params={"locale": "fr"}))
    assert is_hit(await stage.get())


@pytest.mark.parametrize(
    "result",
    [
        {"isError": True},
        {"resultType": "input_required", "requestState": "x"},
        {"resultType": "task", "taskId": "t"},
        {"_meta": {"trunkline/ttlMs": 0}},
        {"_meta": {"trunkline/ttlMs": "soon"}},
        {"_meta": {"trunkline/stale": True}},
        {"_meta": {AGE: 600_000}},
    ],
)
async def test_results_that_are_never_stored_still_replace_an_entry(staged, result):
    stage = staged()
    await stage.get()
    stage.server.always(result)
    assert await stage.get(refresh=True) == result
    assert await stage.get() == result
    assert await stage.get() == result
    assert stage.server.calls == 4


@pytest.mark.parametrize("params", [{"inputResponses": {}}, {"requestState": "x"}, {"task": {}}])
async def test_retries_and_tasks_pass_the_cache_by(staged, params):
    stage = staged()
    assert [(await stage.get(params=extra))["n"] for extra in (None, params, params, None)] == [1, 2, 3, 1]


@pytest.mark.parametrize(("seconds", "hint"), [(BRIEF, 1e30), (600, BRIEF * 1000)])
async def test_a_hint_shortens_a_lifetime_and_never_extends_it(staged, seconds, hint):
    stage = staged(cache={"get": seconds})
    stage.server.always({"_meta": {"trunkline/ttlMs": hint}})
    await stage.get()
    await stage.age(BRIEF * 2)
    assert not is_hit(await stage.get())


async def test_ages_add_up_along_a_chain_of_gateways(staged):
    stage = staged(cache={"get": 1e30})
    stage.server.always({"_meta": {AGE: 50_000}})
    await stage.get()
    assert (await stage.get())["_meta"][AGE] >= 50_000
    assert stage.server.calls == 1


async def test_only_a_write_drops_entries(staged):
    stage = staged(cache={"get": 600, "render": 600})
    bobs = Server(stage.settings, "bob")
    await stage.get(server=bobs)
    await stage.get(tool="look")
    await stage.get(tool="render", read_only=False)
    assert is_hit(await stage.get(server=bobs))
    await stage.write()
    assert not is_hit(await stage.get(server=bobs))


async def test_an_expired_entry_stands_in_while_the_server_fails(staged):
    stage = staged(cache={"get": BRIEF}, stale_if_error=600)
    await stage.get()
    await stage.age(BRIEF * 2)
    stage.server.always(ServerFailure("down"))
    stale = await stage.get()
    assert (stale["n"], stale["_meta"]["trunkline/stale"]) == (1, True)
    with pytest.raises(ServerFailure):
        await stage.get(refresh=True)

    stage.server.hold()
    reading = stage.get()
    request = await stage.server.next()
    stage.cache.invalidate("s")
    request.answer(ServerFailure("down"))
    with pytest.raises(ServerFailure):
        await reading


@pytest.mark.parametrize(
    ("window", "error"),
    [(0, ServerFailure("down")), (BRIEF, ServerFailure("down")), (600, RpcError(-32602, "no"))],
)
async def test_nothing_stale_is_served_otherwise(staged, window, error):
    stage = staged(cache={"get": BRIEF}, stale_if_error=window)
    await stage.get()
    await stage.age(BRIEF * 3)
    stage.server.always(error)
    with pytest.raises(type(error)):
        await stage.get()


@pytest.mark.parametrize(
    ("rules", "hints", "advertised"),
    [
        ({}, {}, None),
        ({}, {"ttlMs": 0}, None),
        ({}, {"ttlMs": -5}, None),
        ({}, {"ttlMs": 90_000}, 90_000),
        ({"doc://*": 0}, {"ttlMs": 90_000}, None),
        ({"other://*": 300}, {}, None),
        ({"doc://*": 300}, {}, 0),
        ({"doc://*": 300}, {"ttlMs": 0}, 0),
        ({"doc://*": 300}, {"ttlMs": 90_000}, 90_000),
        ({"doc://*": 300}, {"ttlMs": 900_000}, 300_000),
    ],
)
async def test_a_resource_is_kept_as_the_server_or_the_config_says(staged, rules, hints, advertised):
    stage = staged(modern=True, cache_resources=rules)
    stage.server.always(hints)
    await stage.read()
    await stage.age(BRIEF)
    second = await stage.read()
    if advertised is None:
        assert (second, stage.server.calls) == (hints, 2)
    else:
        assert abs(second["ttlMs"] - max(0, advertised - second["_meta"][AGE])) <= 1
        assert (second["cacheScope"], stage.counters.cache_misses) == ("private", 1)


@pytest.mark.parametrize("scope", ["public", "private"])
async def test_a_shared_server_can_keep_a_resource_private(staged, scope):
    stage = staged(scope="shared", modern=True)
    stage.server.always({"ttlMs": 90_000, "cacheScope": scope})
    results = [await stage.read(user=user) for user in ("ann", "bob", "ann", "bob")]
    assert [is_hit(result) for result in results] == [False, scope == "public", True, True]
    assert {result["cacheScope"] for result in results} == {scope}

    stage.cache.reconfigure(msgspec.structs.replace(stage.config, auth=AuthConfig(keys="keys.json")))
    assert (await stage.read())["cacheScope"] == "private"


async def test_memory_lets_go_of_the_least_recently_used(stages):
    stage = stages(megabytes=1)
    stage.server.always({"text": "x" * 250_000})
    for key in "abcdae":
        await stage.get(key)
    assert stage.counters.cache_evictions == 1

    stage.server.always({"text": "x" * 900_000})
    assert [is_hit(await stage.get("huge")) for _ in range(2)] == [False, False]
    assert [is_hit(await stage.get(key)) for key in "abcde"] == [True, False, True, True, True]

    stage.cache.reconfigure(msgspec.structs.replace(stage.config, cache=CacheConfig(max_megabytes=0.3)))
    assert [is_hit(await stage.get(key)) for key in "acde"] == [False, False, False, True]
