"""One set of scenarios, over client era, front, server era and server transport, all in mixed gateways."""

import asyncio
import itertools
import json

import pytest

from tests.fidelity.rig import CLIENTS, SERVERS, Route, every_server, payload, start
from tests.support.clients import ANSWERS, META, Failure, connect, text_of, usual_answer
from tests.support.scripted import LEGACY, MODERN
from tests.support.scripted_tools import FORM, QUESTIONS, ROOTS, SAMPLING, TOOLS, URL

pytestmark = pytest.mark.anyio
_numbers = itertools.count()


@pytest.fixture(scope="module", params=CLIENTS)
async def client(request, shared):
    with every_server() as servers:
        gateway, revision = start(shared, request.param, servers)
        async with connect(gateway, revision) as client:
            await client.list()
            await client.watch_lists()
            yield client
        gateway.stop()


@pytest.fixture(params=SERVERS)
def route(request, client):
    client.questions.clear()
    client.notifications.clear()
    client.answer = usual_answer
    return Route(client, request.param)


@pytest.fixture
def word():
    """A word that no other test has said to these servers."""
    return f"word{next(_numbers)}"


async def test_tools_are_listed_as_the_server_wrote_them(route):
    listed = {tool["name"]: tool for tool in await route.client.list()}

    for name, (_, original) in TOOLS.items():
        assert listed[route.name(name)] == {**original, "name": route.name(name)}


async def test_a_call_reaches_its_server_in_that_servers_era(route):
    trace = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "com.example/x": [1]}
    params = {"name": route.name("inspect"), "arguments": {"region": " Zürich"}, "unheardOf": {"a": None}}

    seen = (await route.client.request("tools/call", params, meta=trace))["structuredContent"]

    assert (seen["label"], seen["revision"]) == (route.server, MODERN if route.modern_server else LEGACY)
    meta = seen["params"].pop("_meta")
    assert seen["params"] == {**params, "name": "inspect"}
    assert meta.items() >= trace.items()
    assert (META + "protocolVersion" in meta) == route.modern_server


async def test_a_result_keeps_what_the_gateway_has_never_heard_of(route):
    result = {
        "content": [{"type": "hologram", "depth": 3}, {"type": "text", "text": "x", "unheardOf": [None]}],
        "structuredContent": {"big": 2**80},
        "isError": True,
        "unheardOf": {},
        "_meta": {"com.example/x": 1},
    }

    assert payload(await route.call("reply", {"result": result})) == result


@pytest.mark.parametrize("code", [-32602, -32601, 7])
async def test_an_error_arrives_as_it_was_sent(route, code):
    error = {"code": code, "message": "No ☃", "data": {"why": [2**70, None]}, "unheardOf": True}

    with pytest.raises(Failure) as failure:
        await route.call("reply", {"error": error})

    assert failure.value.error == error


@pytest.mark.parametrize("kind", QUESTIONS)
async def test_a_question_reaches_the_client_and_its_answer_the_server(route, kind):
    assert await route.report("ask", kind=kind) == {"answer": ANSWERS[kind]}

    [asked] = route.client.questions
    params = dict(asked.get("params", {}))
    identifier = params.pop("elicitationId", None)
    assert {"method": asked["method"], "params": params} == QUESTIONS[kind]
    if kind == "url" and not route.client.modern:
        assert isinstance(identifier, str)


async def test_questions_may_come_together_and_in_rounds(route):
    rounds = [{"a": FORM, "b": SAMPLING, "c": ROOTS}, {"a": URL}, {"z": FORM}]

    report = await route.report("ask", rounds=rounds)

    first = {"a": ANSWERS["form"], "b": ANSWERS["sampling"], "c": ANSWERS["roots"]}
    assert report == {"answers": [first, {"a": ANSWERS["url"]}, {"z": ANSWERS["form"]}]}
    assert len(route.client.questions) == 5


async def test_overlapping_calls_each_get_their_own_answer(route):
    route.client.answer = lambda _, params: {"action": "accept", "content": {"name": params["message"]}}

    async def name_given(name):
        question = {**FORM, "params": {**FORM["params"], "message": name}}
        return (await route.report("ask", rounds=[{"q": question}]))["answers"][0]["q"]["content"]["name"]

    assert await asyncio.gather(*map(name_given, "abcdef")) == list("abcdef")


async def test_questions_and_answers_keep_unknown_fields(route):
    answer = {"action": "decline", "unheardOf": 2**70, "_meta": {"com.example/x": "\ud83d"}}
    question = {**FORM, "params": {**FORM["params"], "unheardOf": [2**70], "_meta": {"com.example/y": 1}}}
    route.client.answer = lambda *_: answer

    assert await route.report("ask", rounds=[{"q": question}]) == {"answers": [{"q": answer}]}
    assert route.client.questions[0]["params"] == question["params"]


async def test_prompts_and_resources_may_ask_too(route):
    params = {"name": route.name("greet"), "arguments": {"kind": "sampling"}}
    [message] = (await route.client.request("prompts/get", params))["messages"]
    [content] = await route.client.read(route.uri("note://items/ask"))

    assert json.loads(message["content"]["text"]) == {"answer": ANSWERS["sampling"]}
    assert json.loads(content["text"]) == ANSWERS["form"]
    assert content["uri"] == route.uri("note://items/ask")


async def test_a_call_that_needs_a_visit_to_a_url_gets_there(route, word):
    if route.client.modern or route.modern_server:
        result = await route.call("sign_in", {"account": word})
        [visit] = [question["params"] for question in route.client.questions]
    else:
        with pytest.raises(Failure) as failure:
            await route.call("sign_in", {"account": word})
        assert failure.value.code == -32042
        [visit] = failure.value.data["elicitations"]
        result = await route.call("sign_in", {"account": word})

    assert visit.items() >= URL["params"].items()
    assert text_of(result) == f"{word} is signed in"


@pytest.mark.parametrize("token", [0, "token"])
async def test_progress_comes_back_under_the_clients_token(route, word, token):
    call = route.client.spawn(route.call("progress", {"gate": word}, meta={"progressToken": token}))
    await route.client.notified("notifications/progress", lambda params: params["progress"] == 3)
    await route.report("release", gate=word)
    await call

    assert route.client.received("notifications/progress") == [
        {"progressToken": token, "progress": step, "total": 3, "message": f"step {step}"}
        for step in (1, 2, 3)
    ]


async def test_progress_rises_for_a_legacy_client_though_the_server_starts_again(route):
    await route.call("progress", {"kind": "form"}, meta={"progressToken": "p"})

    values = [params["progress"] for params in route.client.received("notifications/progress")]
    assert values[:3] == [1, 2, 3]
    # A modern client makes a new request in each round, so there the values may start again.
    assert route.client.modern or values == sorted(set(values))


async def test_logs_are_filtered_by_the_clients_level(route, word):
    for level, expected in [("alert", ["alert", "emergency"]), ("debug", ["debug", "alert", "emergency"])]:
        route.client.notifications.clear()
        await route.client.set_log_level(level)
        arguments = {"data": {"word": word}, "levels": ["debug", "alert", "emergency"], "gate": word + level}
        call = route.client.spawn(route.call("log", arguments))
        await route.client.notified("notifications/message", lambda params: params["level"] == "emergency")
        await route.report("release", gate=word + level)
        await call

        logged = route.client.received("notifications/message")
        assert [(one["level"], one["data"]) for one in logged] == [(one, {"word": word}) for one in expected]


@pytest.mark.parametrize("kind", ["tools", "prompts", "resources"])
async def test_a_changed_list_is_announced_and_then_current(route, word, kind):
    await route.client.list(kind)

    await route.report("add", kind=kind, name=word)
    await route.client.notified(f"notifications/{kind}/list_changed")

    assert (word if kind == "resources" else route.name(word)) in await route.client.names(kind)


async def test_a_subscription_brings_updates_until_it_ends(route, word):
    uri = f"note://items/{word}"
    await route.client.subscribe(route.uri(uri))

    for part in ("", "/part"):
        await route.report("touch", uri=uri, part=part)
        await route.client.notified(
            "notifications/resources/updated",
            lambda params, part=part: params["uri"] == route.uri(uri + part),
        )
    await route.client.unsubscribe(route.uri(uri))

    await route.report("until", unwatched=uri)
    assert len(route.client.received("notifications/resources/updated")) == 2


async def test_completions_name_the_servers_own_prompt_or_template(route):
    async def complete(**ref):
        params = {"ref": ref, "argument": {"name": "id", "value": "4"}}
        return (await route.client.request("completion/complete", params))["completion"]["values"]

    assert await complete(type="ref/prompt", name=route.name("greet")) == ["greet", "4"]
    assert await complete(type="ref/resource", uri=route.uri("note://items/{id}")) == [
        "note://items/{id}",
        "4",
    ]


async def test_an_unlisted_link_can_be_read(route):
    link = {"type": "resource_link", "name": "x", "uri": "file:///nowhere/ü x"}
    [block] = (await route.call("reply", {"result": {"content": [link]}}))["content"]

    assert block == {**link, "uri": route.uri(link["uri"])}
    assert await route.client.read(block["uri"]) == [
        {"uri": block["uri"], "text": f"{route.server} read {link['uri']}"}
    ]


async def test_a_missing_resource_is_an_error_that_the_client_knows(route):
    with pytest.raises(Failure) as failure:
        await route.client.read(route.uri("note://missing"))

    assert failure.value.code in ((-32602,) if route.client.modern else (-32002, -32602))
    assert failure.value.data == {"uri": route.uri("note://missing")}


async def test_a_modern_client_gets_the_fields_of_its_era(route):
    called = await route.call("echo")
    read = await route.client.request("resources/read", {"uri": route.uri("note://first")})

    assert read["contents"][0]["text"] == f"{route.server} read note://first"
    if route.client.modern:
        assert called["resultType"] == read["resultType"] == "complete"
        assert (read["ttlMs"], read["cacheScope"]) == (0, "private")


# Last, since a cancelled call may run on, and for a while no other client gets a legacy server's messages.
async def test_cancelling_reaches_the_server(route, word):
    call = route.client.spawn(route.call("wait", {"gate": word}))
    await route.report("until", event=f"waiting at {word}")

    call.cancel()

    assert f"cancelled at {word}" in (await route.report("until", event=f"cancelled at {word}"))["events"]
