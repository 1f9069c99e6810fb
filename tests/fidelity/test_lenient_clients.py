"""Clients that are off the spec, but that an official SDK's server would serve."""

import json

import httpx
import pytest

from tests.support.gateway import Gateways
from tests.support.scripted import LEGACY, entry

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {"elicitation": {}}}


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lenient")
    servers = {"a": entry(LEGACY), "own": entry(scope="session")}
    with Gateways(folder) as gateways:
        gateway = gateways.http({"mcpServers": servers}, env={"TRUNKLINE_HOME": str(folder)})
        with httpx.Client(base_url=gateway.url.removesuffix("/mcp"), timeout=60, trust_env=False) as http:
            yield http
        assert "Traceback" not in gateway.log


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def call(name, **arguments):
    return request("tools/call", name=name, arguments=arguments)


def session(http):
    return {
        "Mcp-Session-Id": http.post("/mcp", json=request("initialize", **HELLO)).headers["Mcp-Session-Id"]
    }


@pytest.mark.parametrize("headers", [{}, {"MCP-Protocol-Version": "2025-11-25"}, {"Mcp-Session-Id": ""}])
def test_a_request_without_a_session_is_served(http, headers):
    def post(message):
        return http.post("/mcp", json=message, headers=headers)

    assert post({"jsonrpc": "2.0", "method": "notifications/initialized"}).status_code == 202
    assert "a__echo" in [tool["name"] for tool in post(request("tools/list")).json()["result"]["tools"]]
    assert post(call("a__echo", x=1)).json()["result"]["structuredContent"] == {"x": 1}
    assert post([request("ping")]).json() == [{"jsonrpc": "2.0", "id": 1, "result": {}}]


def test_without_a_session_a_client_is_never_asked(http):
    accept = {"Accept": "application/json, text/event-stream"}
    response = http.post("/mcp", json=call("a__ask", check=False), headers=accept)
    assert response.status_code == 200 and '"method"' not in response.text
    assert "elicitation" in response.text


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/mcp", call("own__echo")),
        ("/servers/own/mcp", request("tools/list")),
        ("/mcp", request("resources/subscribe", uri="a+note://first")),
        ("/mcp", {"jsonrpc": "2.0", "id": 1, "result": {}}),
    ],
)
def test_what_needs_a_session_is_refused_without_one(http, path, message):
    response = http.post(path, json=message)
    assert response.status_code == 400 and "Mcp-Session-Id" in response.json()["error"]["message"]


@pytest.mark.parametrize("named", ["2099-01-01", "1.0", "", "2026-07-28"])
def test_initialize_negotiates_whatever_its_header_names(http, named):
    response = http.post("/mcp", json=request("initialize", **HELLO), headers={"MCP-Protocol-Version": named})
    assert response.json()["result"]["protocolVersion"] == "2025-06-18"
    assert response.headers["Mcp-Session-Id"]


def test_a_batch_works_in_any_legacy_revision_and_may_be_initialize_alone(http):
    opened = http.post("/mcp", json=[request("initialize", **HELLO)])
    assert opened.json()[0]["result"]["protocolVersion"] == "2025-06-18"
    headers = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"], "MCP-Protocol-Version": "2025-06-18"}
    replies = http.post("/mcp", json=[request("ping", 1), request("ping", 2)], headers=headers).json()
    assert [(reply["id"], reply["result"]) for reply in replies] == [(1, {}), (2, {})]


def test_a_client_that_accepts_anything_can_be_asked(http):
    headers = {**session(http), "Accept": "*/*"}
    with http.stream("POST", "/mcp", json=call("a__ask"), headers=headers) as response:
        events = (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))
        answer = {"action": "accept", "content": {"name": "Ada"}}
        http.post(
            "/mcp", json={"jsonrpc": "2.0", "id": next(events)["id"], "result": answer}, headers=headers
        )
        assert next(events)["result"]["structuredContent"]["answer"] == answer
