"""Calls to a real framework's service."""

import base64
import json
from contextlib import asynccontextmanager

import pytest

import trunkline
from tests.openapi.service import PNG, serving
from tests.support.clients import LEGACY, MODERN, Failure, connect, text_of
from tests.support.polling import eventually
from tests.team.crew import Team

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def session_for(entry):
    gateway = trunkline.Gateway({"mcpServers": {"api": {"prefix": "", **entry}}})
    async with gateway, gateway.connect() as session:
        yield session


async def answer(session, tool, /, **arguments):
    result = await session.call_tool(tool, arguments)
    assert not result.get("isError"), result
    return json.loads(text_of(result))


async def refusal(session, tool, /, **arguments):
    result = await session.call_tool(tool, arguments)
    assert result.get("isError"), result
    return text_of(result)


async def test_each_kind_of_parameter_and_body_arrives(service):
    entry = {"openapi": f"{service.url}/openapi.json", "headers": {"X-Key": "k-123"}}
    async with session_for(entry) as session:
        tools = {tool["name"]: tool for tool in await session.list_tools()}
        assert "Read one order." in tools["get_order"]["description"]
        assert list(tools["get_order"]["inputSchema"]["properties"]) == [
            "id",
            "tags",
            "full",
            "x-trace",
            "theme",
        ]
        hints = {name: tools[name]["annotations"] for name in ("get_order", "delete_order", "sign")}
        assert [(each["readOnlyHint"], each["idempotentHint"]) for each in hints.values()] == [
            (True, True),
            (False, True),
            (False, False),
        ]
        sent = {"id": "a b&é?#", "tags": ["x,y", "&z=1"], "full": True, "theme": "dark"}
        got = await answer(session, "get_order", **sent, **{"x-trace": "t1"})
        assert got == {**sent, "trace": "t1", "key": "k-123"}
        part = {"item": "nut", "count": 10**30, "parts": []}
        got = await answer(session, "put_order", item="p", item_field="bolt", parts=[part])
        assert got == {"path": "p", "order": {"item": "bolt", "count": 1, "parts": [part]}}
        assert await answer(session, "add_up", body=[1, 2, 3]) == 6
        form = {"name": "A & B=é", "roles": ["r+1", "r 2"]}
        assert await answer(session, "sign", **form) == form
        got = await answer(session, "upload", file=base64.b64encode(b"\0\xff\r\n--").decode(), note='"\r\n')
        assert got == {"bytes": list(b"\0\xff\r\n--"), "note": '"\r\n'}
        assert await answer(session, "attach", file="AP8=", more=["AQ==", "Ag=="]) == [[0, 255], [1], [2]]
        assert text_of(await session.call_tool("delete_order", {"id": "1"})) == "HTTP 204 No Content"
        assert text_of(await session.call_tool("probe")) == "HTTP 200 OK"
        [image] = (await session.call_tool("logo"))["content"]
        assert (image["mimeType"], base64.b64decode(image["data"])) == ("image/png", PNG)
    assert "x-key" not in service.requests[0][2], "the description was fetched with the credentials"


async def test_no_argument_leaves_its_place(service):
    async with session_for({"openapi": f"{service.url}/openapi.json"}) as session:
        await session.list_tools()
        service.requests.clear()
        for id in (
            "..",
            ".",
            "",
            "../logo",
            "1/secrets",
            "export",
            "1%2Fsecrets",
            "1\\secrets",
            "..;",
            "%2e%2e",
            "a\r\nb",
        ):
            assert "path argument" in await refusal(session, "get_order", id=id), id
        assert "line break" in await refusal(session, "get_order", id="1", **{"x-trace": "a\r\nX-Admin: 1"})
        assert "no argument 'Authorization'" in await refusal(session, "get_order", id="1", Authorization="x")
        assert "required: id" in await refusal(session, "get_order", id=None)
        assert "base64" in await refusal(session, "upload", file="not base64!", note="")
        assert "surrogate" in await refusal(session, "get_order", id="\ud800")
        assert "cannot be an object" in await refusal(session, "get_order", id="1", full={"admin": True})
        assert "cannot be an object" in await refusal(session, "sign", name={"admin": True}, roles=[])
        assert service.requests == []
        for id in ("@evil.example", "group/project", "x?full=true"):
            await session.call_tool("get_order", {"id": id, "theme": "a; admin=1"})
        targets = ["/orders/%40evil.example", "/orders/group%2Fproject", "/orders/x%3Ffull%3Dtrue"]
        assert [target for _, target, _ in service.requests] == targets
        assert service.requests[0][2]["cookie"] == "theme=a%3B%20admin%3D1"


async def test_an_object_cannot_write_another_argument_and_no_argument_a_setting(service, tmp_path):
    parameters = [
        {"name": "owner", "in": "query"},
        {"name": "filter", "in": "query", "schema": {"type": "object"}},
        {"name": "session", "in": "cookie"},
    ]
    paths = {"/find": {"get": {"operationId": "find", "parameters": parameters}}}
    (path := tmp_path / "api.json").write_text(json.dumps({"openapi": "3.0.3", "paths": paths}))
    headers = {"Cookie": "a=1; session=ours", "Accept": "application/vnd.shop.v2+json"}
    entry = {"openapi": str(path), "baseUrl": f"{service.url}/any", "headers": headers}
    async with session_for(entry) as session:
        assert "of its own" in await refusal(session, "find", owner="me", filter={"Owner": "you"})
        assert "no argument 'session'" in await refusal(session, "find", session="theirs")
        await session.call_tool("find", {"owner": "me", "filter": {"size": 2}})
    [(_, target, sent)] = service.requests
    assert (target, sent["accept"]) == ("/any/find?owner=me&size=2", headers["Accept"])


async def test_a_redirect_is_followed_only_on_the_services_own_host(service):
    with serving() as other:
        async with session_for({"openapi": f"{service.url}/openapi.json"}) as session:
            redirect = {"status": 307, "name": "Location"}
            assert await answer(session, "respond", **redirect, value="/orders/export") == "everything"
            result = await session.call_tool("respond", redirect | {"value": f"{other.state.url}/logo"})
            assert text_of(result) == f"HTTP 307 Temporary Redirect (Location: {other.state.url}/logo)"
        assert other.state.requests == []


@pytest.mark.parametrize(("scope", "cookie"), [("shared", None), ("user", "session=ann")])
async def test_an_instance_for_everyone_keeps_no_cookies(service, scope, cookie):
    async with session_for({"openapi": f"{service.url}/openapi.json", "scope": scope}) as session:
        await session.call_tool("respond", {"name": "Set-Cookie", "value": "session=ann"})
        await session.call_tool("logo")
    assert service.requests[-1][2].get("cookie") == cookie


async def test_a_charset_does_not_make_text_of_an_image_and_svg_is_text(service):
    async with session_for({"openapi": f"{service.url}/openapi.json"}) as session:
        [image] = (await session.call_tool("respond", {"type": "image/png;charset=UTF-8"}))["content"]
        assert base64.b64decode(image["data"]) == PNG
        assert text_of(await session.call_tool("respond", {"type": "image/svg+xml"})) == "<svg/>"


COLOURS = {"text": "blue", "list": ["blue", "black"], "object": {"R": 100, "G": 200}}


async def test_parameters_follow_their_style(service, tmp_path):
    expected = {
        ("path", "simple", False): ["blue", "blue,black", "R,100,G,200"],
        ("path", "simple", True): ["blue", "blue,black", "R=100,G=200"],
        ("path", "label", False): [".blue", ".blue,black", ".R,100,G,200"],
        ("path", "label", True): [".blue", ".blue.black", ".R=100.G=200"],
        ("path", "matrix", False): [";c=blue", ";c=blue,black", ";c=R,100,G,200"],
        ("path", "matrix", True): [";c=blue", ";c=blue;c=black", ";R=100;G=200"],
        ("query", "form", False): ["c=blue", "c=blue,black", "c=R,100,G,200"],
        ("query", "form", True): ["c=blue", "c=blue&c=black", "R=100&G=200"],
        ("query", "spaceDelimited", False): ["c=blue", "c=blue%20black", "c=R%20100%20G%20200"],
        ("query", "pipeDelimited", False): ["c=blue", "c=blue%7Cblack", "c=R%7C100%7CG%7C200"],
        ("query", "deepObject", True): [
            "c=blue",
            "c%5B0%5D=blue&c%5B1%5D=black",
            "c%5BR%5D=100&c%5BG%5D=200",
        ],
    }
    paths = {
        f"/{n}" + "/{c}" * (place == "path"): {
            "get": {
                "operationId": f"op{n}",
                "parameters": [{"name": "c", "in": place, "style": s, "explode": e}],
            }
        }
        for n, (place, s, e) in enumerate(expected)
    }
    path = tmp_path / "api.json"
    path.write_text(json.dumps({"openapi": "3.0.3", "paths": paths}))
    async with session_for({"openapi": str(path), "baseUrl": f"{service.url}/any/?key=1"}) as session:
        for n, ((place, *_), forms) in enumerate(expected.items()):
            for value, form in zip(COLOURS.values(), forms, strict=True):
                await session.call_tool(f"op{n}", {"c": value})
                target = f"/any/{n}/{form}?key=1" if place == "path" else f"/any/{n}?key=1&{form}"
                assert service.requests[-1][1] == target
        assert "settings give key" in await refusal(session, "op7", c={"key": "2"})


async def test_the_words_of_one_users_failed_call_reach_no_other(gateways, service, tmp_path):
    team = Team(tmp_path, {"api": {"openapi": f"{service.url}/openapi.json", "scope": "shared", "idle": 0.1}})
    gateway = gateways.http(team.path)
    async with (
        connect(gateway, headers=team.join("ann")) as ann,
        connect(gateway, headers=team.join("bob")) as bob,
    ):
        assert "broken-private" in text_of(await ann.call("api__get_order", {"id": "broken-private"}))

        async def instructions():
            return str(await bob.request("resources/read", {"uri": "trunkline://instructions"}))

        async def says_so():
            return "is failing" in await instructions()

        await eventually(says_so)
        assert "private" not in await instructions()


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_it_is_a_server_like_any_other(gateways, service, tmp_path, revision):
    entry = {
        "openapi": f"{service.url}/openapi.json",
        "headers": {"X-Key": "${header:X-Own}"},
        "cache": {"*": 600},
        "exclude": ["upload"],
    }
    team = Team(tmp_path, {"api": entry}, roles={"dev": {"allow": ["*"], "deny": ["api__get_secrets"]}})
    gateway = gateways.http(team.path)
    async with (
        connect(gateway, revision, headers={**team.join("ann"), "X-Own": "ann's"}) as ann,
        connect(gateway, revision, headers={**team.join("bob"), "X-Own": "bob's"}) as bob,
    ):
        assert not {"api__upload", "api__get_secrets"} & set(await ann.names())
        with pytest.raises(Failure, match="Unknown tool"):
            await ann.call("api__get_secrets", {"id": "1"})
        keys = [json.loads(await each.report("api__get_order", id="1"))["key"] for each in (ann, bob, ann)]
        assert keys == ["ann's", "bob's", "ann's"]
        await ann.report("api__delete_order", id="1")
        await ann.report("api__get_order", id="1")
        assert [method for method, target, _ in service.requests if target == "/orders/1"] == [
            *("GET", "GET", "DELETE", "GET")
        ]
        missing = await ann.call("api__get_order", {"id": "missing"})
        assert (missing["isError"], text_of(missing)) == (
            True,
            'HTTP 404 Not Found: {"detail":"No such order"}',
        )
        assert "Slow down" in text_of(await ann.call("api__get_order", {"id": "busy"}))
        sent = len(service.requests)
        assert (await ann.call("api__get_order", {"id": "2"}))["isError"]
        assert len(service.requests) == sent, "Retry-After was not obeyed"
    outcomes = [line["outcome"] for line in await team.audited(8)]
    assert outcomes[:8] == ["refused", *["ok"] * 5, "tool_error", "failed"]


async def test_a_file_can_be_given_its_name_and_type(service):
    async with session_for({"openapi": f"{service.url}/openapi.json"}) as session:
        for start, name, media_type in [
            ("", "file", "application/octet-stream"),
            ("data:image/png;base64,", "file", "image/png"),
            ("data:text/csv;charset=utf-8;name=my%20café.csv;base64,", "my café.csv", "text/csv"),
            ('data:;name=..%2F..\\.a"%0D%0AX: 1;base64,', "a%22%0D%0AX: 1", "application/octet-stream"),
        ]:
            assert await answer(session, "name_file", file=f"{start}aGk=") == [name, media_type, 2]
        assert "base64" in await refusal(session, "name_file", file="data:a/b\r\nX: 1;base64,aGk=")
        assert "base64" in await refusal(session, "name_file", file=7)


async def test_a_body_of_any_type_goes_with_the_type_that_it_is_given(service):
    async with session_for({"openapi": f"{service.url}/openapi.json"}) as session:
        assert await answer(session, "put_picture", body="data:image/png;base64,aGk=") == "image/png"
        assert await answer(session, "put_picture", body="aGk=") == "application/octet-stream"


async def test_declared_response_headers_come_on_request(service):
    links = 'Link: </pages/2>; rel="next", </pages/9>; rel="last"'
    async with session_for({"openapi": f"{service.url}/openapi.json"}) as session:
        assert await answer(session, "get_page", number=1) == [1]
        result = await session.call_tool("get_page", {"number": 1, "response_headers": True})
    assert [block["text"] for block in result["content"]] == ["[1]", links]
    assert service.requests[-1][1] == "/pages/1"


async def test_an_integer_that_is_written_as_a_float_goes_as_an_integer(service):
    async with session_for({"openapi": f"{service.url}/openapi.json"}) as session:
        await answer(session, "get_page", number=3.0)
        await answer(session, "get_order", id=3.0)
    assert [target for _, target, _ in service.requests[-2:]] == ["/pages/3", "/orders/3.0"]
