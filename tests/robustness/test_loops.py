"""Gateways that lead back to themselves are refused, and chains that do not are served."""

import json
import os
import random
import shlex
import sys

import pytest

from tests.robustness.watch import config, descendants, logged, works
from tests.support.clients import connect
from tests.support.gateway import TRUNKLINE, trunkline
from tests.support.polling import eventually
from tests.support.programs import free_port
from tests.support.scripted import entry, listening
from trunkline.core.caller import local_caller
from trunkline.core.http import HTTPError
from trunkline.core.loops import LoopDetector

pytestmark = pytest.mark.anyio


def serving(path, wrapped=False):
    words = [*TRUNKLINE, "serve", "--config", str(path)]
    if wrapped:
        words = ["sh", "-c", f"{shlex.join(words)}; exit"]
    return {"command": words[0], "args": words[1:]}


def at(port, path="/mcp"):
    return {"url": f"http://127.0.0.1:{port}{path}"}


def save(path, **servers):
    path.write_text(json.dumps(config(**servers)))
    return path


def depth_of(gateway):
    return len(descendants(gateway, "serve"))


@pytest.mark.parametrize(
    "wrapped", [False, pytest.param(True, marks=pytest.mark.skipif(os.name == "nt", reason="needs sh"))]
)
async def test_two_configs_that_start_each_other(gateways, tmp_path, wrapped):
    one, two = tmp_path / "one.json", tmp_path / "two.json"
    save(one, own=entry(), second=serving(two, wrapped))
    save(two, first=serving(one, wrapped))
    gateway = gateways.stdio(one)
    async with connect(gateway) as client:
        await eventually(lambda: "in a loop" in gateway.log or depth_of(gateway) > 4, 60)
        assert 'loop: "second" in one.json -> "first" in two.json -> "second" in one.json' in gateway.log
        # A child that is being started has its parent's command line for a moment.
        await eventually(lambda: depth_of(gateway) == 2)
        assert await works(client, "own__echo")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a process its ancestors")
async def test_a_loop_through_a_wrapper_that_clears_the_environment(gateways, tmp_path, home):
    def cleared(path):
        return {"command": "env", "args": ["-i", f"HOME={home}", *TRUNKLINE, "serve", "--config", str(path)]}

    one, two = tmp_path / "one.json", tmp_path / "two.json"
    save(one, second=cleared(two))
    save(two, first=cleared(one))
    gateway = gateways.stdio(one)
    async with connect(gateway):
        await eventually(lambda: "in a loop" in gateway.log or depth_of(gateway) > 5, 60)
        assert "loop: one.json -> two.json -> one.json" in gateway.log
        await eventually(lambda: depth_of(gateway) == 4)


def test_check_names_a_loop(tmp_path):
    one, two = tmp_path / "one.json", tmp_path / "two.json"
    save(one, second=serving(two))
    save(two, first=serving(one))
    done = trunkline("check", "--config", one)
    assert done.returncode == 1
    assert '"second" in one.json -> "first" in two.json -> "second" in one.json' in done.stdout


async def assert_cut(gateways_in_loop, loop):
    async def is_cut_or_runs_away():
        async with connect(gateways_in_loop[0]) as client:
            return (
                any("in a loop" in each.log for each in gateways_in_loop) or len(await client.names()) > 200
            )

    await eventually(is_cut_or_runs_away)
    assert any(f"loop: {text}." in each.log for each in gateways_in_loop for text in loop)
    for gateway in gateways_in_loop:
        async with connect(gateway) as client:
            assert await works(client, "own__echo")
            assert sum(name.endswith("__echo") for name in await client.names()) <= 2 * len(gateways_in_loop)


async def test_a_gateway_that_names_its_own_url(gateways):
    port = free_port()
    gateway = gateways.http(config(own=entry(), me=at(port)), port)
    await assert_cut([gateway], ['"me" -> "me"'])


@pytest.mark.parametrize("names", ["ab", "abc"])
async def test_gateways_that_call_each_other(gateways, names):
    ports = [free_port() for _ in names]
    ring = [
        gateways.http(config(own=entry(), **{name: at(ports[(number + 1) % len(ports)])}), ports[number])
        for number, name in enumerate(names)
    ]
    turns = [names[start:] + names[: start + 1] for start in range(len(names))]
    await assert_cut(ring, [" -> ".join(f'"{name}"' for name in turn) for turn in turns])


async def test_a_child_that_calls_its_parent(gateways, tmp_path):
    port = free_port()
    child = save(tmp_path / "child.json", parent=at(port))
    gateway = gateways.http(config(own=entry(), child=serving(child)), port)
    async with connect(gateway) as client:
        await client.names()
    await assert_cut([gateway], ['"child" -> "parent" -> "child"'])


async def test_a_chain_and_two_ways_to_one_gateway_are_no_loop(gateways, tmp_path):
    last = gateways.http(config(own=entry()))
    replicas = [gateways.http(gateways.write(config(z={"url": last.url}))) for _ in range(2)]
    inner = save(tmp_path / "inner.json", y={"url": replicas[0].url})
    first = gateways.http(config(x=serving(inner), y={"url": replicas[1].url}, z={"url": last.url}))
    async with connect(first) as client:
        wanted = {"x__y__z__own__echo", "y__z__own__echo", "z__own__echo"}

        async def all_listed():
            return wanted <= set(await client.names())

        await eventually(all_listed)
        assert all([await works(client, name) for name in wanted])
    assert not any("loop" in each.log for each in (last, *replicas, first))


async def test_gateways_may_use_single_servers_of_each_other(gateways):
    ports = free_port(), free_port()
    pair = [
        gateways.http(config(own=entry(), theirs=at(other, "/servers/own/mcp")), port)
        for port, other in (ports, ports[::-1])
    ]
    for gateway in pair:
        await logged(gateway, "theirs: ready")
        async with connect(gateway) as client:
            assert await works(client, "theirs__echo")
        assert "loop" not in gateway.log


async def test_a_desktop_gateway_sends_remote_servers_no_hops(gateways):
    with listening("http") as url:
        async with connect(gateways.stdio(config(a={"url": url}))) as client:
            assert "trunkline-via" not in map(str.lower, (await client.report("a__inspect"))["headers"])


def test_whatever_a_header_holds_what_is_passed_on_is_short_and_plain():
    chance, detector = random.Random(1), LoopDetector(None, listens=True)
    own = detector.header_for("a")
    for _ in range(1000):
        hop = b"%016x=" % chance.getrandbits(64)
        pieces = [hop, hop, b" ", b",", b"%22", b"\r\n", b"\xff", b"x" * 200, b"=", b";"]
        detector.admit(b"".join(chance.choices(pieces, k=chance.randrange(40))), local_caller())
        header = detector.header_for("a")
        assert header.endswith(own) and len(header) <= 2048 and header.isascii() and header.isprintable()
    with pytest.raises(HTTPError, match="loop"):
        detector.admit(header.encode(), local_caller())
