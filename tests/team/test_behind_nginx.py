import asyncio
import functools
import json
from collections import Counter
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import httpx
import httpx2
import psutil
import pytest
from mcp import Client
from mcp.client.sse import sse_client

from tests.support.clients import LEGACY, MODERN, Failure, connect
from tests.support.polling import eventually
from tests.support.programs import free_port
from tests.support.scripted import entry
from tests.team.balancer import certify, nginx
from tests.team.crew import Team, bearer

pytestmark = pytest.mark.anyio


@pytest.fixture
def site(gateways, tmp_path, redis, provider):
    trust, port = certify(tmp_path), free_port()
    origin, record = f"https://127.0.0.1:{port}", tmp_path / "seen.jsonl"
    team = Team(
        tmp_path,
        {"a": entry(scope="shared", record=str(record))},
        auth={"keys": "keys.json", "jwt": provider.config},
        redis=redis.url,
        publicUrl=origin,
    )
    replicas = [gateways.http(team.path, free_port(), env={"TRUNKLINE_SECRET": "s" * 64}) for _ in range(2)]
    with nginx(tmp_path, port, [httpx.URL(replica.url).port for replica in replicas]):
        yield SimpleNamespace(url=f"{origin}/mcp", team=team, replicas=replicas, trust=trust, record=record)


async def replica_of(client, site):
    parents = [parent.pid for parent in psutil.Process((await client.report("a__inspect"))["pid"]).parents()]
    [replica] = [replica for replica in site.replicas if replica.process.pid in parents]
    return replica


async def test_an_sse_clients_messages_reach_the_replica_that_holds_its_stream(site):
    def trusting(**options):
        return httpx2.AsyncClient(verify=site.trust, **options)

    url = site.url.replace("/mcp", "/sse")
    for user in map("user-{}".format, range(8)):
        transport = sse_client(url, site.team.join(user), httpx_client_factory=trusting)
        async with Client(transport, mode="legacy") as client:
            assert (await client.call_tool("a__echo", {"user": user})).structured_content == {"user": user}


async def test_killing_a_replica_under_load_fails_only_its_calls_in_flight(site):
    done, failed = Counter(), Counter()

    async def load(user, client):
        while True:
            token = f"{user}/{done[user] + failed[user]}"
            try:
                assert await client.report("a__echo", token=token) == {"token": token}
                done[user] += 1
            except (Failure, ConnectionError, aiohttp.ClientError):
                failed[user] += 1

    async def everyone_makes(calls):
        goal = {user: done[user] + calls for user in clients}
        await eventually(lambda: all(done[user] >= goal[user] for user in clients), 90)

    async with AsyncExitStack() as stack:
        clients, homes = {}, {}
        # Users join until each replica has some of both eras.
        while len(clients) < 12 or len({(homes[user], clients[user].modern) for user in clients}) < 4:
            user, revision = f"user-{len(clients)}", (LEGACY, MODERN)[len(clients) % 2]
            clients[user] = await stack.enter_async_context(
                connect(site.url, revision, trust=site.trust, headers=site.team.join(user))
            )
            homes[user] = await replica_of(clients[user], site)
        sessions = {user: client.transport.headers.get("Mcp-Session-Id") for user, client in clients.items()}
        victim, survivor = site.replicas
        held = {
            user: client.spawn(
                client.call("a__progress", {"steps": 1, "gate": "g"}, meta={"progressToken": 1}, timeout=None)
            )
            for user, client in clients.items()
        }
        loads = [client.spawn(load(user, client)) for user, client in clients.items()]
        for client in clients.values():
            await client.notified("notifications/progress")
        await everyone_makes(20)

        victim.process.kill()
        # No new call begins while its sockets are closing one by one.
        victim.process.wait()

        await everyone_makes(40)
        assert not any(task.done() for task in loads)
        for task in loads:
            task.cancel()
        for user, client in clients.items():
            assert await replica_of(client, site) is survivor
            assert client.transport.headers.get("Mcp-Session-Id") == sessions[user]
            assert (await client.report("a__ask"))["answer"]["action"] == "accept"
            # Each user has one call of the load in flight at a time.
            assert failed[user] <= (homes[user] is victim)
        await clients["user-0"].call("a__release", {"gate": "g"})
        await asyncio.wait(held.values())
        assert {user for user, call in held.items() if call.exception()} == {
            user for user in clients if homes[user] is victim
        }

    messages = [json.loads(line).get("message") or {} for line in site.record.read_text().splitlines()]
    tokens = Counter(message.get("params", {}).get("arguments", {}).get("token") for message in messages)
    del tokens[None]
    assert set(tokens.values()) == {1}


async def test_a_rolling_restart_fails_no_call(site, gateways):
    done, failures = Counter(), []

    async def load(user, client):
        while True:
            try:
                assert await client.report("a__echo", user=user) == {"user": user}
            except (AssertionError, Failure, ConnectionError, aiohttp.ClientError) as failure:
                failures.append(failure)
            done[user] += 1

    async def everyone_calls():
        goal = {user: done[user] + 10 for user in users}
        await eventually(lambda: all(done[user] >= goal[user] for user in users), 60)

    def restart(replica):
        replica.stop()
        port = httpx.URL(replica.url).port
        gateways.http(site.team.path, port, env={"TRUNKLINE_SECRET": "s" * 64})
        return f"http://127.0.0.1:{port}/readyz"

    users = [f"user-{number}" for number in range(12)]
    async with AsyncExitStack() as stack, httpx.AsyncClient() as http:

        async def is_ready(url):
            return (await http.get(url)).status_code == 200

        for number, user in enumerate(users):
            revision, headers = (LEGACY, MODERN)[number % 2], site.team.join(user)
            client = await stack.enter_async_context(
                connect(site.url, revision, trust=site.trust, headers=headers)
            )
            client.spawn(load(user, client))
        for replica in site.replicas:
            await everyone_calls()
            await eventually(functools.partial(is_ready, await asyncio.to_thread(restart, replica)))
        await everyone_calls()
        assert not failures, f"{len(failures)} of {done.total()} calls failed, as with {failures[0]}"


async def test_a_user_stays_on_one_replica_whatever_their_credential(site, provider):
    for user in ("ada", "bob", "eve"):
        homes = set()
        for credential in (site.team.key(user), *(provider.token(user) for _ in range(5))):
            async with connect(site.url, MODERN, trust=site.trust, headers=bearer(credential)) as client:
                homes.add(await replica_of(client, site))
        assert len(homes) == 1


async def test_the_proxy_keeps_challenges_large_bodies_and_errors_intact(site):
    async with connect(site.url, trust=site.trust, headers=site.team.join("ada")) as ada:
        assert await ada.report("a__echo", text="x" * 2_000_000) == {"text": "x" * 2_000_000}

    async with httpx.AsyncClient(verify=site.trust) as http:
        refused = await http.post(site.url, json={})
        assert refused.status_code == 401
        metadata = refused.headers["WWW-Authenticate"].split('resource_metadata="')[1].split('"')[0]
        assert (await http.get(metadata)).json()["resource"] == site.url
        assert (await http.post(site.url, headers={"Host": "elsewhere.example"})).status_code == 421
        for replica in site.replicas:
            replica.stop()
        assert (await http.post(site.url, json={})).status_code == 502


async def test_a_gateway_serves_tls_by_itself(gateways, tmp_path):
    trust = certify(tmp_path)
    team = Team(tmp_path, {"a": entry()}, tls={"cert": "cert.pem", "key": "key.pem"})
    gateway = gateways.http(team.path)
    assert gateway.url.startswith("https://")
    async with connect(gateway, headers=team.join("ada"), trust=trust) as ada:
        assert await ada.report("a__echo", x=1) == {"x": 1}
