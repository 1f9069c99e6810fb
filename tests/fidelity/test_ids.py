"""Ids and progress tokens belong to each client, however many use the same ones."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.fidelity.rig import CLIENTS, SERVERS, Route, every_server, start
from tests.support.clients import META, Failure, connect, text_of
from tests.support.scripted import LEGACY, MODERN, entry
from tests.support.scripted_tools import URL

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def gateway(shared):
    with every_server() as servers:
        yield shared.http({"mcpServers": servers})


@pytest.mark.parametrize("server", SERVERS)
async def test_clients_with_the_same_id_and_token_each_get_their_own(gateway, server):
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(connect(gateway, one)) for one in [LEGACY, MODERN] * 3]
        calls = []
        for steps, client in enumerate(clients, 1):
            arguments = {"steps": steps, "gate": f"same {steps}"}
            calls.append(
                client.spawn(
                    Route(client, server).call("progress", arguments, id=7000, meta={"progressToken": 1})
                )
            )
        for steps, client in enumerate(clients, 1):
            await client.notified(
                "notifications/progress", lambda params, steps=steps: params["progress"] == steps
            )

        calls[0].cancel()
        calls[1].cancel()
        for steps in (1, 2):
            await Route(clients[0], server).report("until", event=f"cancelled at same {steps}")
        for steps in (6, 5, 4, 3):
            await Route(clients[0], server).report("release", gate=f"same {steps}")

        assert [text_of(await call) for call in calls[2:]] == [
            f"passed same {steps}" for steps in (3, 4, 5, 6)
        ]
        for steps, client in enumerate(clients, 1):
            notes = client.received("notifications/progress")
            assert [(note["progressToken"], note["total"]) for note in notes] == [(1, steps)] * steps


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_one_session_may_reuse_an_id_in_overlapping_calls(gateway, server, revision):
    async with connect(gateway, revision) as client:
        route, gates = Route(client, server), [f"{revision} {number}" for number in range(3)]
        calls = [client.spawn(route.call("wait", {"gate": gate}, id="same")) for gate in gates]
        for gate in gates:
            await route.report("until", event=f"waiting at {gate}")
        for gate in reversed(gates):
            await route.report("release", gate=gate)

        assert [text_of(result) for result in await asyncio.gather(*calls)] == [
            f"passed {gate}" for gate in gates
        ]


@pytest.mark.parametrize("who", CLIENTS)
async def test_any_id_and_token_come_back_as_they_went(gateways, who):
    gateway, revision = start(gateways, who, {"a": entry()})
    async with connect(gateway, revision) as client:
        for id in [0, -1, 2**70, "", "0", 'é\n"', "\ud83d", "x" * 5000]:
            client.notifications.clear()
            await client.call("a__progress", {"steps": 1}, id=id, meta={"progressToken": id})

            assert [note["progressToken"] for note in client.received("notifications/progress")] == [id]


@pytest.mark.parametrize("server", SERVERS)
async def test_a_subscription_lasts_until_its_last_client_leaves(gateway, server):
    updated = "notifications/resources/updated"
    async with connect(gateway, LEGACY) as first, connect(gateway, MODERN) as idle:
        route = Route(idle, server)
        async with connect(gateway, MODERN) as last:
            await first.subscribe(route.uri("note://both"))
            await last.subscribe(route.uri("note://both"))
            await idle.subscribe(route.uri("note://other"))
            await first.unsubscribe(route.uri("note://both"))

            await route.report("touch", uri="note://both")

            note = await last.notified(updated)
            assert note["_meta"][META + "subscriptionId"].startswith("listen-")
        await route.report("until", unwatched="note://both")
        assert first.received(updated) == idle.received(updated) == []


async def test_one_listen_spans_servers_and_is_acknowledged_once(gateway):
    uris = [f"{server}+note://spanned" for server in SERVERS]
    async with connect(gateway, MODERN) as client:
        _, accepted = await client.listen(resourceSubscriptions=uris)
        for server, uri in zip(SERVERS, uris, strict=True):
            await Route(client, server).report("touch", uri="note://spanned")
            await client.notified(
                "notifications/resources/updated", lambda params, uri=uri: params["uri"] == uri
            )

        assert sorted(accepted["notifications"]["resourceSubscriptions"]) == sorted(uris)
        assert len(client.notifications) == 1 + len(uris)


async def test_two_servers_elicitation_ids_stay_apart(gateways):
    finished = "notifications/elicitation/complete"
    question = {**URL, "params": {**URL["params"], "elicitationId": "same"}}
    async with connect(gateways.stdio({"mcpServers": {"a": entry(LEGACY), "b": entry(LEGACY)}})) as client:
        await client.report("a__ask", rounds=[{"q": question}])
        with pytest.raises(Failure) as failure:
            await client.call("b__sign_in", {"account": "same"})
        for server in "ab":
            await client.report(f"{server}__notify", method=finished, params={"elicitationId": "same"})

        ids = [
            one["elicitationId"]
            for one in (client.questions[0]["params"], *failure.value.data["elicitations"])
        ]
        assert len(set(ids)) == 2
        assert client.received(finished) == [{"elicitationId": id} for id in ids]


async def test_a_change_of_roots_reaches_legacy_servers(gateways):
    gateway = gateways.stdio({"mcpServers": {"a": entry(LEGACY)}})
    async with connect(gateway, capabilities={"roots": {"listChanged": True}}) as client:
        assert (await client.report("a__inspect"))["capabilities"] == {"roots": {"listChanged": True}}

        await client.notify("notifications/roots/list_changed")

        await client.report("a__until", event="notifications/roots/list_changed")
