"""Trying the catalog from a terminal."""

import json
import re

import pytest

from tests.support.scripted import LEGACY, MODERN, entry

BROKEN = {"command": "no-such-program"}


def test_list_shows_each_kind_under_its_exposed_name(run):
    shown = run(
        "list", servers={"a": entry(include=["echo", "c*"], exclude=["crash"], rename={"count": "n"})}
    )
    assert [line.split(maxsplit=1) for line in shown.stdout.splitlines()] == [
        ["Tools", "(2)"],
        ["a__echo", "Report the arguments."],
        ["a__n", "Report how often this process has run this tool."],
        ["Prompts", "(1)"],
        ["a__greet"],
        ["Resources", "(1)"],
        ["a+note://first"],
        ["Resource", "templates (1)"],
        ["a+note://items/{id}"],
    ]


def test_list_as_json_keeps_the_definitions_and_names_a_failure_apart(run):
    ended = run("list", "--json", servers={"a": entry(include=["echo"]), "b": BROKEN})
    (tool,) = json.loads(ended.stdout)["tools"]
    assert (tool["name"], tool["annotations"]) == ("a__echo", {"readOnlyHint": True})
    assert "b failed: command: no-such-program was not found" in ended.stderr
    assert re.search(r"trunkline check --config \S+config-0\.json\n", ended.stderr)


def test_an_empty_list_says_so_and_needs_no_audit_file(run):
    assert "Nothing is offered" in run("list", servers={}, audit="absent/audit.jsonl").stderr


def test_a_description_is_shown_in_any_locale_and_cannot_steer_the_terminal(run, catalog):
    server = entry(catalog=catalog({"name": "odd", "description": "日本\x1b[2J\nmore"}), include=["odd"])
    shown = run("list", servers={"a": server}, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "  a__odd  日本\\x1b[2J\n" in shown


def test_twenty_lazy_servers_are_listed_from_the_snapshots_that_check_made(run, tmp_path):
    record = tmp_path / "record"
    servers = {
        f"s{n}": entry(lazy=True, include=["echo"], label=str(n), record=str(record)) for n in range(20)
    }
    run("check", servers=servers)
    record.unlink()
    assert len(json.loads(run("list", "--json", servers=servers).stdout)["tools"]) == 20
    assert not record.exists()


def test_values_follow_the_tools_schema(run, catalog):
    strings = {"type": "array", "items": {"type": "string"}}
    cases = {
        "zip": ({"type": "string"}, "10115", "10115"),
        "note": ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "true", "true"),
        "mode": ({"enum": ["1", "2"]}, "1", "1"),
        "big": ({"type": "integer"}, str(2**70), 2**70),
        "one": (strings, "7", ["7"]),
        "ids": ({"type": "array", "items": {"type": "integer"}}, "7", [7]),
        "many": (strings, '["a", "b"]', ["a", "b"]),
        "lines": ({"type": "object"}, '{\r\n"a": "b\\n"\n}', {"a": "b\n"}),
        "free": (True, "a=b", "a=b"),
    }
    schema = {"type": "object", "properties": {key: case[0] for key, case in cases.items()}}
    pairs = [f"{key}={case[1]}" for key, case in cases.items()]
    servers = {"a": entry(catalog=catalog({"name": "typed", "inputSchema": schema}))}
    result = json.loads(run("call", "a__typed", "--json", *pairs, servers=servers).stdout)
    assert result["structuredContent"]["params"]["arguments"] == {key: case[2] for key, case in cases.items()}


def test_call_starts_only_the_server_that_it_needs(run, tmp_path):
    servers = {"a": entry(), "b": entry(record=str(tmp_path / "record"))}
    assert run("call", "a__echo", "x=1", servers=servers).stdout == '{"x": 1}\n'
    assert not (tmp_path / "record").exists()


@pytest.mark.parametrize(
    ("result", "status", "shown"),
    [
        ({"content": [{"type": "text", "text": "no"}], "isError": True}, 1, "no\n"),
        ({"content": [], "structuredContent": {"n": 1}}, 0, '{\n  "n": 1\n}\n'),
        (
            {"content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}]},
            0,
            "[image, image/png; --json prints its data]\n",
        ),
    ],
)
def test_a_result_is_printed_and_sets_the_status(run, result, status, shown):
    ended = run("call", "a__reply", f"result={json.dumps(result)}", servers={"a": entry()}, status=status)
    assert ended.stdout == shown


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["a__ecko"], "Did you mean a__echo"),
        (["a__count"], "Unknown tool"),
        (["a__crash"], 'The server "a" failed: its process exited with code 1'),
        (["a__ask"], "The command line cannot answer elicitation/create"),
        (["a__reply", 'error={"code": 5, "message": "its own words"}'], "its own words"),
        (["b__echo"], "no-such-program was not found"),
        (["off__echo"], 'The server "off" is disabled'),
    ],
)
def test_a_call_that_fails_says_why(run, words, told):
    servers = {"a": entry(exclude=["count"]), "b": BROKEN, "off": entry(disabled=True)}
    ended = run("call", *words, servers=servers, status=1)
    assert told in ended.stdout + ended.stderr


def test_a_search_covers_every_server_and_its_query_stays_text(run, catalog):
    servers = {"a": entry(prefix=""), "b": entry(catalog=catalog({"name": "tax", "description": "For 2024"}))}
    found = json.loads(run("call", "search_tools", "query=2024", servers=servers, discovery="search").stdout)
    assert found["tools"][0]["name"] == "b__tax"


@pytest.mark.parametrize(
    ("name", "is_near"),
    [("slow__slow", False), ("hello__x", False), ("helo__hello", True), ("hello_helo", True)],
)
def test_only_a_near_name_is_suggested(run, catalog, name, is_near):
    servers = {"hello": entry(catalog=catalog({"name": "hello"}), include=["hello"])}
    told = run("call", name, servers=servers, status=1).stderr
    assert ("Did you mean hello__hello?" if is_near else "List or search the tools.") in told


@pytest.mark.parametrize(
    ("era", "words"),
    [(MODERN, "a__sign_in account=x"), (LEGACY, "a__sign_in account=x"), (LEGACY, "a__ask kind=url")],
)
def test_a_link_that_the_server_wants_opened_is_printed(run, era, words):
    told = run("call", *words.split(), servers={"a": entry(era)}, status=1).stderr
    assert (
        told.count("Please sign in. Open this link, and then call again: https://example.com/sign-in\n") == 1
    )
