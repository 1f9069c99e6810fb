"""Tasks pass within an era, under ids that the gateway hands out; across eras they fail clearly."""

import json

import pytest

from tests.fidelity.rig import FRONTS, SERVERS, Route, every_server, with_users
from tests.support.clients import ANSWERS, CAPABILITIES, META, Failure, connect, text_of
from tests.support.scripted import LEGACY, MODERN, entry

pytestmark = pytest.mark.anyio
WITH_TASKS = {**CAPABILITIES, "extensions": {META + "tasks": {}}}
LINK = {"type": "resource_link", "name": "x", "uri": "note://x"}


def capabilities(revision):
    return WITH_TASKS if revision == MODERN else CAPABILITIES


@pytest.fixture(
    scope="module", params=[(front, one) for front in FRONTS for one in (LEGACY, MODERN)], ids="-".join
)
async def client(request, shared):
    front, revision = request.param
    with every_server() as servers:
        gateway = getattr(shared, front)({"mcpServers": servers})
        async with connect(gateway, revision, capabilities=capabilities(revision)) as client:
            await client.list()
            yield client
        gateway.stop()


def routes(client, same_era=True):
    every = [Route(client, server) for server in SERVERS]
    return [route for route in every if (route.modern_server == client.modern) == same_era]


async def begin(route, tool, **arguments):
    params = {"name": route.name("job"), "arguments": {"tool": tool, "arguments": arguments}}
    created = await route.client.request("tools/call", params | ({} if route.client.modern else {"task": {}}))
    if route.client.modern:
        assert created["resultType"] == "task"
    return created.get("task", created)["taskId"]


async def reaches(client, id, status):
    while (task := await client.request("tasks/get", {"taskId": id}))["status"] != status:
        assert task["status"] in ("working", "input_required"), task
    assert task["taskId"] == id
    return task


async def outcome(client, id):
    if client.modern:
        return (await reaches(client, id, "completed"))["result"]
    result = await client.request("tasks/result", {"taskId": id})
    assert result["_meta"][META + "related-task"] == {"taskId": id}
    return result


async def test_tasks_are_advertised_in_the_clients_era(client):
    offered = client.hello["capabilities"]

    assert ("tasks" in offered) != client.modern
    assert not client.modern or META + "tasks" in offered["extensions"]


async def test_tasks_of_servers_that_count_alike_stay_apart(client):
    ids = {route: await begin(route, "reply", result={"content": [LINK]}) for route in routes(client)}

    assert len(set(ids.values())) == len(ids)
    for route, id in ids.items():
        assert (await outcome(client, id))["content"] == [{**LINK, "uri": route.uri("note://x")}]
    if not client.modern:
        assert set(ids.values()) <= {task["taskId"] for task in (await client.request("tasks/list"))["tasks"]}


async def test_a_task_can_be_cancelled(client):
    for route in routes(client):
        id = await begin(route, "wait", gate="task")
        await route.report("until", event="waiting at task")

        cancelled = await client.request("tasks/cancel", {"taskId": id})

        assert client.modern or cancelled["taskId"] == id
        await reaches(client, id, "cancelled")
        await route.report("until", event="cancelled at task")


async def test_a_task_may_ask(client):
    for route in routes(client):
        client.questions.clear()
        id = await begin(route, "ask")
        if client.modern:
            answers = await client.respond_to(await reaches(client, id, "input_required"))
            await client.request("tasks/update", {"taskId": id, **answers})

        result = await outcome(client, id)

        [question] = client.questions
        assert result["structuredContent"] == {"answer": ANSWERS["form"]}
        if not client.modern:
            assert question["params"]["_meta"][META + "related-task"] == {"taskId": id}


async def test_a_change_of_status_is_announced_under_the_clients_id(client):
    for route in routes(client):
        id = await begin(route, "wait", gate="status")
        if client.modern:
            _, accepted = await client.listen(taskIds=[id])
            assert accepted["notifications"] == {"taskIds": [id]}

        await route.report("release", gate="status")

        method = "notifications/tasks" if client.modern else "notifications/tasks/status"
        note = await client.notified(method, lambda params, id=id: params["taskId"] == id)
        assert note["status"] == "completed"


async def test_a_uri_in_a_failed_tasks_error_is_mapped(client):
    for route in routes(client):
        id = await begin(route, "reply", error={"code": 7, "message": "No", "data": {"uri": "note://x"}})

        if client.modern:
            error = (await reaches(client, id, "failed"))["error"]
        else:
            with pytest.raises(Failure) as failure:
                await client.request("tasks/result", {"taskId": id})
            error = failure.value.error

        assert error == {"code": 7, "message": "No", "data": {"uri": route.uri("note://x")}}


async def test_listening_for_a_task_needs_the_extension(gateways):
    async with connect(gateways.stdio({"mcpServers": {}}), MODERN) as client:
        with pytest.raises(Failure) as failure:
            await client.listen(taskIds=["any"])

    assert failure.value.code == -32021
    assert failure.value.error["data"] == {"requiredCapabilities": {"extensions": {META + "tasks": {}}}}


async def test_an_unknown_task_is_an_error(client):
    for id in ("task-1", "", "legacy-stdio+task-1"):
        with pytest.raises(Failure) as failure:
            await client.request("tasks/get", {"taskId": id})
        assert failure.value.code == -32602


async def test_across_eras_a_tool_that_can_do_without_a_task_just_runs(client):
    for route in routes(client, same_era=False):
        assert await route.report("job", arguments={"x": 1}) == {"x": 1}


async def test_across_eras_a_tool_that_needs_a_task_says_so(client):
    for route in routes(client, same_era=False):
        for extra in [{}] if client.modern else [{}, {"task": {}}]:
            try:
                result = await client.request("tools/call", {"name": route.name("task_only"), **extra})
                said = text_of(result) if result["isError"] else ""
            except Failure as failure:
                said = failure.message
            assert "task" in said
            assert "revision" in said


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_task_belongs_to_its_user_even_on_a_shared_server(gateways, revision):
    gateway, *users = with_users(gateways, {"a": entry(revision, scope="shared")})
    ada, bob = (connect(gateway, revision, capabilities=capabilities(revision), headers=one) for one in users)
    async with ada as ada, bob as bob:
        id = await begin(Route(ada, "a"), "wait", gate="g")

        for method in ("tasks/get", "tasks/cancel", "tasks/update" if bob.modern else "tasks/result"):
            for guess in (id, "task-1"):
                with pytest.raises(Failure) as failure:
                    await bob.request(method, {"taskId": guess})
                assert failure.value.code == -32602
        if bob.modern:
            assert not (await bob.listen(taskIds=[id]))[1]["notifications"].get("taskIds")
        else:
            assert (await bob.request("tasks/list"))["tasks"] == []
        await bob.report("a__release", gate="g")

        assert text_of(await outcome(ada, id)) == "passed g"
        await bob.report("a__echo")
        assert "completed" not in json.dumps(bob.notifications)


@pytest.mark.parametrize("front", FRONTS)
async def test_a_legacy_tasks_progress_goes_on_after_its_creation(gateways, front):
    async with connect(getattr(gateways, front)({"mcpServers": {"a": entry(LEGACY)}})) as client:
        params = {"name": "a__job", "arguments": {"tool": "progress"}, "task": {}}
        await client.request("tools/call", params, meta={"progressToken": "mine"})

        await client.notified("notifications/progress", lambda params: params["progress"] == 3)

        notes = client.received("notifications/progress")
        assert [(note["progressToken"], note["progress"]) for note in notes] == [
            ("mine", n) for n in (1, 2, 3)
        ]


async def test_a_task_that_the_client_names_reaches_the_server_under_its_own_id(gateways):
    def answer(_, params):
        return {**ANSWERS["form"], "_meta": params["_meta"]}

    async with connect(gateways.stdio({"mcpServers": {"a": entry(LEGACY)}}), answer=answer) as client:
        id = await begin(Route(client, "a"), "ask")

        answered = (await outcome(client, id))["structuredContent"]["answer"]
        seen = await client.call("a__inspect", meta={META + "related-task": {"taskId": id}})

        own = {META + "related-task": {"taskId": "task-1"}}
        assert answered["_meta"] == seen["structuredContent"]["params"]["_meta"] == own


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_an_old_id_does_not_reach_the_task_that_a_restarted_server_gave_it_to(gateways, revision):
    gateway, ada, bob = with_users(gateways, {"a": entry(revision, scope="shared")})

    async def start(client):
        params = {"name": "a__job", "arguments": {"tool": "wait"}} | ({} if client.modern else {"task": {}})
        created = await client.request("tools/call", params)
        return {"taskId": created.get("task", created)["taskId"]}

    async with (
        connect(gateway, revision, headers=ada, capabilities=capabilities(revision)) as ada,
        connect(gateway, revision, headers=bob, capabilities=capabilities(revision)) as bob,
    ):
        lost = await start(ada)
        await ada.call("a__crash")
        task = await start(bob)
        for method in ("tasks/get", "tasks/cancel"):
            with pytest.raises(Failure, match="no task with this id"):
                await ada.request(method, lost)
        assert (await bob.request("tasks/get", task))["status"] == "working"
