"""All five revisions on both sides, and what an older client gets in place of what it would reject."""

import json

import pytest

from tests.fidelity.rig import FRONTS, catalog, payload, tool_named
from tests.support.clients import ANSWERS, Failure, connect, text_of
from tests.support.scripted import LEGACY, MODERN, REVISIONS, entry, listening
from tests.support.scripted_tools import FORM, SAMPLING

pytestmark = pytest.mark.anyio
NAMES = {revision: "r" + revision for revision in REVISIONS}
ARRAY = {"type": "array", "items": {"type": "integer"}}


@pytest.fixture(scope="module", params=[(front, one) for front in FRONTS for one in REVISIONS], ids="-".join)
async def client(request, shared):
    front, revision = request.param
    servers = {name: entry(held) for held, name in NAMES.items()}
    servers["new"] = entry(
        MODERN, catalog=catalog(shared.folder, tools=[tool_named("array", outputSchema=ARRAY)])
    )
    gateway = getattr(shared, front)({"mcpServers": servers})
    capabilities = {"sampling": {"tools": {}} if revision >= LEGACY else {}}
    if revision >= "2025-06-18":
        capabilities["elicitation"] = {"form": {}, "url": {}} if revision >= LEGACY else {}
    async with connect(gateway, revision, capabilities=capabilities) as client:
        yield client
    gateway.stop()


async def reply(client, **result):
    return payload(await client.call("new__reply", {"result": result}))


async def test_the_client_gets_the_revision_that_it_asked_for(client):
    if client.modern:
        assert MODERN in client.hello["supportedVersions"]
    else:
        assert client.hello["protocolVersion"] == client.revision


@pytest.mark.parametrize("server", REVISIONS)
async def test_each_server_is_spoken_to_in_its_own_revision(client, server):
    seen = json.loads(text_of(await client.call(f"{NAMES[server]}__inspect")))
    asked = json.loads(text_of(await client.call(f"{NAMES[server]}__ask", {"kind": "sampling"})))

    assert seen["revision"] == server
    assert asked == {"answer": ANSWERS["sampling"]}


async def test_audio_becomes_a_blob_before_2025_03_26(client):
    audio = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav", "annotations": {"priority": 1}}
    params = {"name": "new__greet", "arguments": {"content": json.dumps(audio)}}

    [block] = (await reply(client, content=[audio]))["content"]
    [message] = (await client.request("prompts/get", params))["messages"]

    assert message["content"] == block
    if client.revision >= "2025-03-26":
        assert block == audio
    else:
        assert (block["type"], block["annotations"]) == ("resource", {"priority": 1})
        assert block["resource"].items() >= {"blob": "AAAA", "mimeType": "audio/wav"}.items()
        assert "uri" in block["resource"]


async def test_a_link_becomes_text_before_2025_06_18(client):
    link = {"type": "resource_link", "name": "The report", "uri": "note://report"}

    [block] = (await reply(client, content=[link]))["content"]

    if client.revision >= "2025-06-18":
        assert block == {**link, "uri": "new+note://report"}
    else:
        assert block["type"] == "text"
        assert "The report" in block["text"]
        assert "new+note://report" in block["text"]


async def test_structured_content_is_also_text_before_2025_06_18(client):
    value = {"big": 2**70}
    as_text = [{"type": "text", "text": json.dumps(value, indent=1)}]

    bare = await reply(client, content=[], structuredContent=value)
    doubled = await reply(client, content=as_text, structuredContent=value)

    assert doubled == {"content": as_text, "structuredContent": value}
    assert bare["structuredContent"] == value
    expected = [] if client.revision >= "2025-06-18" else [value]
    assert [json.loads(block["text"]) for block in bare["content"]] == expected


@pytest.mark.parametrize("value", [[1, 2], "text", 0, None])
async def test_structured_content_that_is_no_object_is_not_lost_on_a_legacy_client(client, value):
    result = await reply(client, content=[], structuredContent=value)

    if client.modern:
        assert result == {"content": [], "structuredContent": value}
    elif "structuredContent" in result:
        assert list(result["structuredContent"].values()) == [value]
    else:
        assert json.loads(text_of(result)) == value


async def test_an_output_schema_that_is_no_object_is_kept_from_a_legacy_client(client):
    [tool] = [tool for tool in await client.list() if tool["name"] == "new__array"]

    if client.modern:
        assert tool["outputSchema"] == ARRAY
    else:
        assert tool.get("outputSchema", {"type": "object"})["type"] == "object"


async def asked(client, server, question):
    """The params that the client saw, or None if the question was refused."""
    client.questions.clear()
    try:
        result = await client.call(f"{NAMES[server]}__ask", {"rounds": [{"q": question}], "check": False})
    except Failure:
        result = {"isError": True}
    assert len(client.questions) == (0 if result.get("isError") else 1)
    return client.questions[0]["params"] if client.questions else None


def form(field):
    return {
        **FORM,
        "params": {"message": "?", "requestedSchema": {"type": "object", "properties": {"x": field}}},
    }


@pytest.mark.parametrize("server", [LEGACY, MODERN])
async def test_titled_choices_become_enum_names_in_2025_06_18(client, server):
    field = {"type": "string", "title": "Size", "oneOf": [{"const": "s", "title": "Small"}]}

    params = await asked(client, server, form(field))

    if client.revision == "2025-06-18":
        assert (
            params
            == form({"type": "string", "title": "Size", "enum": ["s"], "enumNames": ["Small"]})["params"]
        )
    else:
        assert params == (form(field)["params"] if client.revision >= LEGACY else None)


@pytest.mark.parametrize("server", [LEGACY, MODERN])
@pytest.mark.parametrize(
    "question",
    [
        form({"type": "array", "items": {"type": "string", "enum": ["a"]}}),
        {**SAMPLING, "params": {**SAMPLING["params"], "tools": [tool_named("t")]}},
    ],
    ids=["multiple choice", "sampling with tools"],
)
async def test_questions_from_2025_11_25_are_refused_for_older_clients(client, server, question):
    assert await asked(client, server, question) == (
        question["params"] if client.revision >= LEGACY else None
    )


@pytest.mark.parametrize("front", FRONTS)
async def test_an_unknown_legacy_revision_is_offered_the_newest(gateways, front):
    async with connect(getattr(gateways, front)({"mcpServers": {"a": entry()}}), "2025-01-01") as client:
        assert client.hello["protocolVersion"] == LEGACY


@pytest.mark.parametrize("revision", REVISIONS[:-1])
async def test_remote_servers_of_each_legacy_revision_are_detected(gateways, revision):
    with listening("http", revision) as streamable, listening("sse", revision) as old:
        gateway = gateways.stdio({"mcpServers": {"streamable": {"url": streamable}, "old": {"url": old}}})
        async with connect(gateway, MODERN) as client:
            assert (await client.report("streamable__inspect"))["revision"] == revision
            assert (await client.report("old__inspect"))["revision"] == revision


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_servers_that_take_nothing_before_initialize_are_in_the_first_list(gateways, front, revision):
    servers = {
        "exits": entry("2024-11-05", before_initialize="exit"),
        "ignores": entry("2025-03-26", before_initialize="ignore"),
        "slow-modern": entry(MODERN, start_delay=2),
        "slow-exits": entry(LEGACY, before_initialize="exit", start_delay=1),
    }
    async with connect(getattr(gateways, front)({"mcpServers": servers}), revision) as client:
        assert {f"{name}__echo" for name in servers} <= set(await client.names())
        for name in servers:
            assert await client.report(f"{name}__echo", x=1) == {"x": 1}


async def test_a_server_that_died_of_the_probe_is_not_probed_at_later_starts(gateways, tmp_path):
    record = tmp_path / "record"
    config = gateways.write(
        {"mcpServers": {"a": entry(LEGACY, before_initialize="exit", record=str(record))}}
    )
    for _ in range(2):
        record.write_text("")
        gateway = gateways.http(config)
        async with connect(gateway, MODERN) as client:
            await client.list()
            await client.report("a__echo")
        gateway.stop()

    started, first = (json.loads(line)["message"] for line in record.read_text().splitlines()[:2])
    assert (started, first["method"]) == (None, "initialize")
