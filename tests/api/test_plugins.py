"""Plug-ins under `serve`."""

import json
import shutil
from http import HTTPMethod
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.robustness.test_reloads import save
from tests.robustness.watch import logged
from tests.support import scripted
from tests.support.clients import LEGACY, MODERN, Failure, connect, text_of
from tests.support.gateway import trunkline
from trunkline.protocol import wire
from trunkline.protocol.envelope import parse
from trunkline.protocol.plain import OpenedFields, close_fields

pytestmark = pytest.mark.anyio


@pytest.fixture
def config(tmp_path):
    shutil.copy(Path(__file__).with_name("plugins.py"), tmp_path / "beside.py")
    return {"mcpServers": {"a": scripted.entry()}, "plugins": ["beside:policy"], "audit": "audit.jsonl"}


async def test_a_plug_in_changes_and_refuses_calls_and_its_faults_cost_one_call(gateways, config, tmp_path):
    gateway = gateways.stdio({**config, "discovery": "search"})
    async with connect(gateway) as client:
        changed = await client.call("a__echo", {"do": "stamp", "x": 1})
        assert (changed["structuredContent"], text_of(changed)) == ({"x": 1}, "run 1")
        refused = await client.call("call_tool", {"name": "a__echo", "arguments": {"do": "refuse"}})
        assert (refused["isError"], text_of(refused)) == (True, "Not on a Friday.")
        for tool, action in [
            *(("echo", each) for each in ("crash", "exit", "forget", "spoil")),
            ("count", ""),
        ]:
            with pytest.raises(Failure, match="plug-in") as caught:
                await client.call(f"a__{tool}", {"do": action})
            assert "secret detail" not in str(caught.value)
        assert await client.report("a__echo", x=2) == {"x": 2}
    gateway.stop()
    gateway.wait_for_log("secret detail")
    lines = [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]
    assert [(line["name"], line["outcome"]) for line in lines[:3]] == [
        ("a__echo", "ok"),
        ("a__echo", "refused"),
        ("a__echo", "error"),
    ]


@pytest.mark.parametrize("server_revision", [LEGACY, MODERN])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_it_asks_a_client_of_either_era_and_runs_once(gateways, config, revision, server_revision):
    config["mcpServers"]["a"] = scripted.entry(server_revision)
    async with connect(gateways.http(config), revision) as client:
        result = await client.call("a__ask", {"do": "confirm"})
        assert [each["params"]["message"] for each in client.questions] == ["Sure?", "Who is there?"]
        assert text_of(result) == "run 1"
        assert result["structuredContent"]["answer"]["content"] == {"name": "Ada"}


async def test_an_answer_is_good_for_its_own_arguments_and_once(gateways, config):
    async with connect(gateways.http(config), MODERN) as client:
        params = {"name": "a__echo", "arguments": {"do": "confirm", "x": 1}}
        retry = await client.respond_to(await client.once("tools/call", params))
        with pytest.raises(Failure, match="other arguments"):
            await client.once("tools/call", {**params, **retry, "arguments": {"do": "confirm", "x": 2}})
        reordered = {**params, **retry, "arguments": {"x": 1, "do": "confirm"}}
        assert (await client.once("tools/call", reordered))["structuredContent"] == {"x": 1}
        with pytest.raises(Failure, match="is over"):
            await client.once("tools/call", reordered)


@pytest.mark.parametrize(
    "plugin", ["absent:policy", "beside:absent", "beside", "beside:FORM", "broken:policy"]
)
def test_one_that_cannot_load_stops_the_start(gateways, config, plugin, tmp_path):
    (tmp_path / "broken.py").write_text("raise SystemExit(0)")
    done = trunkline("serve", "--config", gateways.write({**config, "plugins": [plugin]}), input="")
    assert done.returncode == 2
    assert f'"{plugin}"' in done.stderr


async def test_a_reload_takes_new_plug_ins_or_is_rejected(gateways, config):
    gateway = gateways.http({**config, "plugins": []})
    async with connect(gateway) as client:
        assert await client.report("a__echo", do="refuse") == {"do": "refuse"}
        gateway.config_path.write_text(json.dumps(config))
        gateway.wait_for_log("Applied the new config")
        gateway.config_path.write_text(json.dumps({**config, "plugins": ["absent:policy"]}))
        gateway.wait_for_log("Keeping the running config.*absent")
        assert (await client.call("a__echo", {"do": "refuse"}))["isError"]


def params_of(text):
    return parse(b'{"jsonrpc":"2.0","method":"m","params":%b}' % text).params


def test_what_is_left_alone_keeps_its_bytes_and_what_is_ambiguous_goes_as_it_was_read():
    opened = OpenedFields(
        params_of(rb'{"a":[0.12345678901234567890123, NaN,"\ud83d"],"b":{"k":1,"k":2},"c":{"n":1}}')
    )
    opened["c"]["n"] = True
    expected = rb'{"a":[0.12345678901234567890123, NaN,"\ud83d"],"b":{"k":2},"c":{"n":true}}'
    assert wire.encode(close_fields(opened)) == expected


@pytest.mark.parametrize(("old", "new"), [("1", 1.0), ("0", False), ("0.0", -0.0), ('"a"', HTTPMethod.GET)])
def test_a_change_is_noticed_where_python_takes_two_values_for_equal_or_knows_no_type(old, new):
    opened = OpenedFields(params_of(b'{"a": [%b]}' % old.encode()))
    opened["a"][0] = new
    assert wire.encode(close_fields(opened)) == b'{"a":[%b]}' % json.dumps(new).encode()


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(st.characters())
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(VALUES, VALUES)
def test_any_value_arrives_as_it_was_left(kept, put):
    opened = OpenedFields(params_of(json.dumps({"kept": kept, "changed": 0}).encode()))
    opened["changed"] = put
    assert json.loads(wire.encode(close_fields(opened))) == json.loads(
        json.dumps({"kept": kept, "changed": put})
    )


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_call_that_a_plugin_asks_about_outlives_its_servers_replacement(gateways, config, revision):
    gateway = gateways.stdio(config)

    async def answer(method, params):
        if len(client.questions) == 1:
            await save(gateway, config | {"mcpServers": {"a": scripted.entry(label="new")}})
            await logged(gateway, r"(?s)a: ready.*a: ready")
        return {"action": "accept"}

    async with connect(gateway, revision, answer=answer) as client:
        assert await client.report("a__echo", do="confirm", x=1) == {"x": 1}
