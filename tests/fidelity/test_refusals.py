"""A question that cannot be answered ends promptly, and the state that a client holds cannot be misused."""

import asyncio
import json

import pytest

from tests.fidelity.rig import CLIENTS, SERVERS, Route, every_server, reachable, start, with_users
from tests.support.clients import ANSWERS, Failure, connect, text_of
from tests.support.clock import advance, movable
from tests.support.scripted import LEGACY, MODERN, entry
from tests.support.scripted_tools import FORM, QUESTIONS, SAMPLING

pytestmark = pytest.mark.anyio


async def refusal(call):
    """What a call that must not succeed said, whether as an error or as an `isError` result."""
    try:
        result = await call
    except Failure as failure:
        return json.dumps(failure.error)
    assert result.get("isError"), result
    return text_of(result)


@pytest.fixture(scope="module", params=CLIENTS)
async def incapable(request, shared):
    with every_server() as servers:
        gateway, revision = start(shared, request.param, servers)
        async with connect(gateway, revision, capabilities={}) as client:
            yield client
        gateway.stop()


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("check", [True, False], ids=["careful", "careless"])
async def test_a_client_is_never_asked_what_it_cannot_answer(incapable, server, check):
    route = Route(incapable, server)
    for kind, question in QUESTIONS.items():
        params = {"name": route.name("ask"), "arguments": {"kind": kind, "check": check}}
        if incapable.modern and route.modern_server and not check:
            # No call waits here, so nothing can hang: the client gets what it would get directly.
            assert (await incapable.once("tools/call", params))["inputRequests"] == {"question": question}
        else:
            assert question["method"].split("/")[0] in await refusal(incapable.once("tools/call", params))
    assert incapable.questions == []


async def test_a_modern_client_learns_what_a_legacy_server_needed(gateways):
    async with connect(
        gateways.http({"mcpServers": {"a": entry(LEGACY)}}), MODERN, capabilities={}
    ) as client:
        for call, required in [
            (client.call("a__ask", {"kind": "sampling"}), {"sampling": {}}),
            (client.call("a__sign_in", {"account": "ada"}), {"elicitation": {"url": {}}}),
        ]:
            with pytest.raises(Failure) as failure:
                await call

            assert (failure.value.code, failure.value.status) == (-32021, 400)
            assert failure.value.data["requiredCapabilities"] == required


@pytest.mark.parametrize(("revision", "server"), [(LEGACY, LEGACY), (LEGACY, MODERN), (MODERN, LEGACY)])
async def test_parts_of_a_capability_are_checked_too(gateways, revision, server):
    gateway = gateways.http({"mcpServers": {"a": entry(server)}})
    with_tools = {**SAMPLING, "params": {**SAMPLING["params"], "tools": []}}
    async with connect(gateway, revision, capabilities={"elicitation": {}, "sampling": {}}) as client:
        assert "elicitation" in await refusal(client.call("a__ask", {"kind": "url"}))
        assert "sampling" in await refusal(client.call("a__ask", {"rounds": [{"q": with_tools}]}))
        assert client.questions == []
        assert await client.report("a__ask", kind="form") == {"answer": ANSWERS["form"]}


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
@pytest.mark.parametrize("server", [LEGACY, MODERN])
async def test_an_http_callers_roots_stay_with_it_by_default(gateways, revision, server):
    async with connect(gateways.http({"mcpServers": {"a": entry(server)}}), revision) as client:
        assert "roots" not in (await client.report("a__inspect"))["capabilities"]
        assert "roots" in await refusal(client.call("a__ask", {"kind": "roots", "check": False}))
        if revision == server == MODERN:
            unasked = {"name": "a__inspect", "inputResponses": {"any": ANSWERS["roots"]}}
            assert "roots" in await refusal(client.once("tools/call", unasked))
        else:
            assert client.questions == []


@pytest.mark.parametrize("server", [LEGACY, MODERN])
async def test_a_clients_error_ends_the_call(gateways, server):
    def reject(*_):
        raise Failure({"code": -1, "message": "The user said no", "data": [1]})

    async with connect(gateways.stdio({"mcpServers": {"a": entry(server)}}), answer=reject) as client:
        assert "The user said no" in await refusal(client.call("a__ask", {"kind": "sampling"}))


async def test_a_server_that_never_stops_asking_is_stopped(gateways):
    async with connect(gateways.stdio({"mcpServers": {"a": entry(MODERN)}})) as client:
        result = {"resultType": "input_required", "inputRequests": {"again": FORM}}

        assert "round" in await refusal(client.call("a__reply", {"result": result}))


async def test_a_question_does_not_get_stuck_behind_a_call_that_its_client_left(gateways, tmp_path):
    gateway = gateways.stdio({"mcpServers": {"a": entry(LEGACY)}}, env=movable(tmp_path))
    async with connect(gateway, MODERN) as client:
        late = client.spawn(client.call("a__ask", {"rounds": [{"a": FORM}, {"b": SAMPLING}], "gate": "g"}))
        await client.report("a__until", event="waiting at g")
        # Calls that arrive together are taken to ask in their order.
        advance(gateway, 1)
        assert (await client.once("tools/call", {"name": "a__ask"}))["resultType"] == "input_required"

        await client.report("a__release", gate="g")

        assert (await late)["structuredContent"] == {
            "answers": [{"a": ANSWERS["form"]}, {"b": ANSWERS["sampling"]}]
        }


async def test_a_parked_call_expires(gateways):
    config = {"mcpServers": {"a": entry(LEGACY)}, "limits": {"parkedFor": 0.2}}
    async with connect(gateways.http(config), MODERN) as client:
        call = {"name": "a__ask", "arguments": {}}
        parked = await client.once("tools/call", call)
        await client.report("a__until", event="refused")

        with pytest.raises(Failure, match="expired"):
            await client.once("tools/call", {**call, **await client.respond_to(parked)})


@pytest.mark.parametrize("server", [LEGACY, MODERN])
async def test_state_is_of_no_use_when_changed_or_to_another_user_or_call(gateways, server):
    gateway, ada, bob = with_users(gateways, {"a": entry(server, scope="user")})
    async with connect(gateway, MODERN, headers=ada) as ada, connect(gateway, MODERN, headers=bob) as bob:
        call = {"name": "a__ask", "arguments": {}}
        retry = {**call, **await ada.respond_to(await ada.once("tools/call", call))}
        state = retry["requestState"]
        misuses = [(bob, retry), (ada, {**retry, "requestState": state[:-4] + state[-4:][::-1] + "A"})]
        if server == LEGACY:
            misuses.append((ada, {**retry, "name": "a__echo"}))

        for client, params in misuses:
            with pytest.raises(Failure) as failure:
                await client.once("tools/call", params)
            assert failure.value.code == -32602

        assert (await ada.once("tools/call", retry))["structuredContent"] == {"answer": ANSWERS["form"]}


async def test_a_legacy_stdio_servers_question_is_not_guessed_between_two_clients(gateways):
    gateway = gateways.http({"mcpServers": {"a": entry(LEGACY)}})
    async with connect(gateway) as first, connect(gateway) as second:
        first.spawn(first.call("a__wait"))
        await second.report("a__until", event="waiting at never")

        assert "refused" in await refusal(second.call("a__ask"))
        assert first.questions == second.questions == []
        gateway.wait_for_log("scope")


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("server", [LEGACY, MODERN])
async def test_cancelling_a_call_withdraws_its_question(gateways, server, transport):
    async def ponder(*_):
        call.cancel()
        await asyncio.Event().wait()

    with reachable(transport, server) as settings:
        async with connect(gateways.stdio({"mcpServers": {"a": settings}}), answer=ponder) as client:
            call = client.spawn(client.call("a__ask"))

            withdrawn = await client.notified("notifications/cancelled")

    assert withdrawn["requestId"] == client.questions[0]["id"]


@pytest.mark.parametrize(("revision", "server"), [(LEGACY, LEGACY), (LEGACY, MODERN), (MODERN, LEGACY)])
async def test_waiting_for_a_person_does_not_count_towards_the_timeout(gateways, tmp_path, revision, server):
    async def ponder(*_):
        # A call that is sent later times out first.
        unanswered = client.spawn(refusal(other.call("a__wait")))
        await other.report("a__until", event="waiting at never")
        advance(gateway, 61)
        assert "timed out" in await unanswered
        return ANSWERS["form"]

    gateway = gateways.http({"mcpServers": {"a": entry(server, timeout=60)}}, env=movable(tmp_path))
    async with connect(gateway, revision, answer=ponder) as client, connect(gateway) as other:
        await client.list()

        assert await client.report("a__ask") == {"answer": ANSWERS["form"]}
