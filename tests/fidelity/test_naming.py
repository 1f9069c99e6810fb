"""Every name and URI that the gateway hands out leads back to what the server called it."""

import asyncio
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.fidelity.rig import ERAS, catalog, tool_named
from tests.support.clients import Failure, connect
from tests.support.scripted import LEGACY, MODERN, entry
from tests.support.scripted_tools import TOOLS

pytestmark = pytest.mark.anyio
VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,46}")
VALID_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:")
ODD_SERVERS = [
    "my server",
    "my.server",
    "my/server",
    "my_server",
    "My-Server",
    "文件",
    "数据",
    "1st",
    "x" * 70,
    "x" * 69 + "y",
]
APP = tool_named(
    "app", _meta={"ui": {"resourceUri": "ui://app/view", "x": 1}, "ui/resourceUri": "ui://app/view"}
)
LISTS = {
    "tools": [APP],
    "resources": [
        {"name": "view", "uri": "ui://app/view"},
        {"name": "page", "uri": "https://example.com/listed"},
    ],
    "resourceTemplates": [
        {"name": "query", "uriTemplate": "find://all{/path*}{?q,limit}"},
        {"name": "whole", "uriTemplate": "{+uri}"},
        {"name": "views", "uriTemplate": "ui://app/{view}"},
        {"name": "pages", "uriTemplate": "https://example.com/pages/{page}"},
    ],
}
PROPERTY = settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture(scope="module")
def gateway(shared):
    lists = catalog(shared.folder, **LISTS)
    servers = {
        name: entry(ERAS[name], label=name, catalog=lists, instructions=f"Use {name} well.") for name in ERAS
    }
    only = catalog(shared.folder, "only", resources=[{"name": "only", "uri": "only://here"}])
    return shared.http({"mcpServers": {**servers, "文 件": entry(label="文 件", catalog=only)}})


@pytest.fixture(scope="module", params=[LEGACY, MODERN])
async def client(request, gateway):
    async with connect(gateway, request.param) as client:
        await client.list()
        yield client


async def read(client, uri):
    [content] = await client.read(uri)
    assert content["uri"] == uri
    return content["text"]


async def linked(client, tool, uri):
    """The URI under which a server's link reaches the client; an embedded resource must get the same."""
    content = [
        {"type": "resource_link", "name": "x", "uri": uri},
        {"type": "resource", "resource": {"uri": uri, "text": uri}},
    ]
    link, embedded = (await client.call(tool, {"result": {"content": content}}))["content"]
    assert embedded["resource"] == {"uri": link["uri"], "text": uri}
    return link["uri"]


async def test_every_listed_resource_can_be_read(client):
    texts = [await read(client, resource["uri"]) for resource in await client.list("resources")]

    originals = ["note://first", "ui://app/view", "https://example.com/listed"]
    expected = [f"{server} read {uri}" for server in ERAS for uri in originals]
    assert sorted(texts) == sorted([*expected, "文 件 read note://first", "文 件 read only://here"])


@pytest.mark.parametrize(
    ("name", "values", "original"),
    [
        ("by id", {"{id}": "7"}, "note://items/7"),
        ("query", {"{/path*}": "/a/b", "{?q,limit}": "?q=x%20y"}, "find://all/a/b?q=x%20y"),
        ("whole", {"{+uri}": "file:///x"}, "file:///x"),
        ("views", {"{view}": "other"}, "ui://app/other"),
        ("pages", {"{page}": "1"}, "https://example.com/pages/1"),
    ],
)
async def test_an_expanded_template_can_be_read(client, name, values, original):
    texts = set()
    for template in await client.list("resourceTemplates"):
        if template["name"] == name:
            texts.add(
                await read(client, re.sub("{.*?}", lambda found: values[found[0]], template["uriTemplate"]))
            )

    assert texts >= {f"{server} read {original}" for server in ERAS}


@pytest.mark.parametrize("server", ERAS)
async def test_an_apps_view_keeps_its_scheme_and_can_be_read(client, server):
    [tool] = [tool for tool in await client.list() if tool["name"] == f"{server}__app"]

    uri = f"ui://{server}+app/view"
    assert tool["_meta"] == {"ui": {"resourceUri": uri, "x": 1}, "ui/resourceUri": uri}
    assert await read(client, uri) == f"{server} read ui://app/view"


async def test_a_web_link_stays_as_it_is_unless_the_server_lists_it(gateways, tmp_path):
    lists = catalog(tmp_path, resources=LISTS["resources"])
    servers = {name: entry(label=name, catalog=lists) for name in "ab"}
    async with connect(gateways.stdio({"mcpServers": servers})) as client:
        await client.list("resources")

        assert await linked(client, "b__reply", "https://example.com/else") == "https://example.com/else"
        assert await read(client, "https://example.com/else") == "b read https://example.com/else"
        assert (
            await linked(client, "b__reply", "https://example.com/listed") == "b+https://example.com/listed"
        )


async def test_a_prompts_links_are_mapped(client):
    link = {"type": "resource_link", "name": "x", "uri": "note://x"}
    params = {"name": "modern__greet", "arguments": {"content": json.dumps(link)}}

    [message] = (await client.request("prompts/get", params))["messages"]

    assert message["content"] == {**link, "uri": "modern+note://x"}


async def test_an_original_uri_works_only_when_one_server_claims_it(gateways, tmp_path):
    only = catalog(tmp_path, resources=[{"name": "only", "uri": "only://here"}])
    servers = {"a": entry(label="a"), "b": entry(label="b", catalog=only)}
    async with connect(gateways.stdio({"mcpServers": servers})) as client:
        assert [content["text"] for content in await client.read("only://here")] == ["b read only://here"]
        with pytest.raises(Failure):
            await client.read("note://first")


async def test_any_uri_maps_back(client):
    loop = asyncio.get_running_loop()
    tools = [
        tool["name"]
        for tool in await client.list()
        if tool.get("description") == TOOLS["reply"][1]["description"]
    ]
    starts = [
        "",
        "note://",
        "file:///",
        "ui://",
        "UI://",
        "urn:",
        "legacy+note://",
        "ui://modern+",
        "git+ssh://",
        "/",
    ]

    async def round_trip(tool, uri):
        return await read(client, await linked(client, tool, uri))

    @PROPERTY
    @given(st.sampled_from(range(3)), st.sampled_from(starts), st.text(min_size=1))
    def check(number, start, rest):
        text = asyncio.run_coroutine_threadsafe(round_trip(tools[number], start + rest), loop).result()
        label = tools[number].partition("__")[0]
        assert text == f"{label if label in ERAS else '文 件'} read {start + rest}"

    await asyncio.to_thread(check)


async def test_any_tool_name_becomes_valid_and_maps_back(gateways):
    loop = asyncio.get_running_loop()
    added = {*TOOLS}
    alike = st.text("ab_.- /é", min_size=1, max_size=4)
    async with connect(gateways.stdio({"mcpServers": {"a": entry(LEGACY)}})) as client:

        async def round_trip(name):
            before = set(await client.names())
            client.notifications.clear()
            await client.report("a__add", name=name)
            await client.notified("notifications/tools/list_changed")
            after = set(await client.names())
            assert before < after
            [exposed] = after - before
            assert VALID_NAME.fullmatch(exposed)
            return (await client.report(exposed))["params"]["name"]

        @settings(PROPERTY, max_examples=60)
        @given(st.text(min_size=1) | alike | alike.map(lambda end: "x" * 60 + end))
        def check(name):
            if name not in added:
                added.add(name)
                assert asyncio.run_coroutine_threadsafe(round_trip(name), loop).result() == name

        await asyncio.to_thread(check)


async def names_by_server(gateways, servers):
    gateway = gateways.stdio({"mcpServers": {name: entry(label=name) for name in servers}})
    async with connect(gateway) as client:
        tools, found = await client.list(), {}
        assert len({tool["name"] for tool in tools}) == len(servers) * len(TOOLS)
        assert all(
            VALID_NAME.fullmatch(name) for name in [*await client.names(), *await client.names("prompts")]
        )
        for tool in tools:
            if tool["description"] == TOOLS["inspect"][1]["description"]:
                found[(await client.report(tool["name"]))["label"]] = [tool["name"]]
        for resource in await client.list("resources"):
            assert VALID_SCHEME.match(resource["uri"])
            found[(await read(client, resource["uri"])).removesuffix(" read note://first")].append(
                resource["uri"]
            )
        return found


async def test_odd_server_names_give_valid_distinct_and_stable_names(gateways):
    together = await names_by_server(gateways, ODD_SERVERS)
    fewer = await names_by_server(gateways, ODD_SERVERS[::-2])

    assert together.keys() == set(ODD_SERVERS)
    assert fewer == {name: together[name] for name in ODD_SERVERS[::-2]}


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_each_servers_instructions_come_under_its_prefix(gateway, client, revision):
    async with connect(gateway, revision) as later:
        instructions = later.hello["instructions"]

    assert re.fullmatch(r".*legacy.*Use legacy well\..*modern.*Use modern well\.\s*", instructions, re.DOTALL)


@pytest.mark.parametrize(
    ("server", "path"), [("legacy", "legacy"), ("modern", "modern"), ("文 件", "%E6%96%87%20%E4%BB%B6")]
)
async def test_one_server_is_served_with_its_names_untouched(gateway, client, server, path):
    async with connect(gateway.url.replace("/mcp", f"/servers/{path}/mcp"), client.revision) as alone:
        assert set(await alone.names()) - {"app"} == set(TOOLS)
        assert await alone.names("prompts") == ["greet"]
        assert (await alone.report("inspect"))["label"] == server
        assert await linked(alone, "reply", "ui://x") == "ui://x"
        assert await read(alone, "modern+note://x") == f"{server} read modern+note://x"
        assert "answer" in await alone.report("ask")
        await alone.subscribe("note://first")
        await alone.report("touch", uri="note://first")
        assert (await alone.notified("notifications/resources/updated"))["uri"] == "note://first"
        if server in ERAS:
            assert alone.hello["instructions"] == f"Use {server} well."
            assert APP in await alone.list()
        with pytest.raises(Failure):
            await alone.call("legacy__echo")


async def test_an_unknown_server_has_no_endpoint(gateway):
    with pytest.raises(Failure) as failure:
        async with connect(gateway.url.replace("/mcp", "/servers/nobody/mcp")):
            pass

    assert failure.value.status == 404


@pytest.mark.parametrize("server", ["a", "我的 srv/1.x", "x" * 70])
async def test_the_instructions_say_how_the_names_really_start(gateways, server):
    async with connect(gateways.stdio({"mcpServers": {server: entry(instructions="Be kind.")}})) as client:
        start = client.hello["instructions"].partition("start with ")[2].partition(")")[0]

        assert len(start) >= 3
        assert all(name.startswith(start) for name in await client.names())


async def test_a_name_with_a_lone_surrogate_is_the_same_in_every_run(gateways, tmp_path):
    servers = {"a": entry(catalog=catalog(tmp_path, tools=[tool_named("cut\ud83d")]))}
    async with connect(gateways.stdio({"mcpServers": servers})) as client:
        assert re.fullmatch("a__cut__[0-9a-f]{8}", (await client.names())[-1])


async def test_an_unprefixed_link_whose_scheme_looks_like_a_tag_is_read_at_its_server(gateways):
    servers = {"git": entry(label="git"), "bare": entry(label="bare", prefix="")}
    link = {"type": "resource_link", "name": "x", "uri": "git+ssh://host/repo"}
    async with connect(gateways.stdio({"mcpServers": servers})) as client:
        await client.call("reply", {"result": {"content": [link]}})

        assert (await client.read(link["uri"]))[0]["text"] == "bare read git+ssh://host/repo"
        assert (await client.read("git+ssh://host/other"))[0]["text"] == "git read ssh://host/other"


async def test_a_uri_in_a_completions_error_is_mapped(gateways):
    ref = {"type": "ref/resource", "uri": "a+note://missing/{id}"}
    async with connect(gateways.stdio({"mcpServers": {"a": entry()}})) as client:
        with pytest.raises(Failure) as failure:
            await client.request("completion/complete", {"ref": ref, "argument": {"name": "id", "value": ""}})

    assert failure.value.error["data"] == {"uri": ref["uri"]}
