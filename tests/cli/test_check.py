"""The doctor."""

import json
import re
import socket
import sys

import pytest

from tests.support.gateway import trunkline
from tests.support.programs import free_port
from tests.support.redis import RedisServer
from tests.support.scripted import LEGACY, MODERN, entry, listening
from trunkline.config.places import client_config
from trunkline.util.files import write_atomically


def failing(code, *args, **settings):
    script = f"import os, sys; {code}; sys.exit(3)"
    return {"command": sys.executable, "args": ["-S", "-c", script, *args], **settings}


def test_each_server_gets_its_state_protocol_and_counts(run):
    servers = {"a": entry(LEGACY, include=["echo"]), "b": entry(MODERN, include=["echo", "count"])}
    shown = run("check", servers=servers | {"c": entry(disabled=True)}).stdout
    assert [re.sub(r"\d\.\d\d s|\d+ tokens", "…", line) for line in shown.splitlines()[1:]] == [
        f"a (stdio): ready in …, protocol {LEGACY}",
        "    1 tool (about …), 1 prompt, 1 resource, 1 template",
        f"b (stdio): ready in …, protocol {MODERN}",
        "    2 tools (about …), 1 prompt, 1 resource, 1 template",
        "c (stdio): disabled",
        "In all: 3 tools (about …)",
    ]


def test_tokens_count_only_what_the_client_is_shown(run, catalog):
    long = catalog({"name": "long", "description": "x" * 4000})
    servers = {"a": entry(catalog=long, include=["long"]), "b": entry(catalog=long, include=[])}
    report = json.loads(run("check", "--json", servers=servers).stdout)["servers"]
    assert 1000 < report["a"]["tokens"] < 1030
    assert (report["b"]["tools"], report["b"]["tokens"]) == (0, 0)


def test_a_failure_has_its_cause_the_end_of_stderr_and_a_remedy(run):
    servers = {"a": failing("[print('line', n, file=sys.stderr) for n in range(500)]"), "b": entry()}
    shown = run("check", servers=servers, status=1).stdout
    assert "a (stdio): failed\n    its process exited with code 3\n" in shown
    assert "    | line 499\n    Run its command in a terminal" in shown
    assert "| line 0\n" not in shown and "b (stdio): ready" in shown


def test_a_remote_failure_has_a_remedy_too(run):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        servers = {"a": {"url": f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"}}
        report = json.loads(run("check", "--json", servers=servers, status=1).stdout)["servers"]["a"]
    assert (report["transport"], report["disabled"], report["state"]) == ("http", False, "failed")
    assert report["error"].startswith("cannot connect") and "Check its `url`" in report["remedy"]


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_remote_server_is_checked(run, transport):
    with listening(transport, LEGACY) as url:
        shown = run("check", servers={"a": {"url": url, "type": transport}}).stdout
    assert f"a ({transport}): ready" in shown


def test_a_server_that_never_answers_fails(run):
    servers = {"a": failing("sys.stdin.read()", timeout=0.1)}
    assert "check that it is an MCP server" in run("check", servers=servers, status=1).stdout


@pytest.mark.parametrize("words", [["check"], ["check", "--json"], ["check", "--no-start"], ["list"]])
def test_no_secret_is_printed(run, words):
    env = {
        "API_KEY": "hush-01",
        "FROM_OUTSIDE": "${OUTSIDE}",
        "DATABASE": "Server=db;Password=hush-03;",
        "HEADERS": '{"Authorization": "Bearer hush-04"}',
        "PRIVATE_KEY": "hush-05\nhush-06",
    }
    args = ["--token", "hush-07", "postgres://me:hush-08@db/x", "run --password hush-09 --verbose"]
    code = f"print(*reversed(' '.join([*sys.argv, *map(os.getenv, {list(env)})]).split()), file=sys.stderr)"
    servers = {
        "a": failing(code, *args, env=env),
        "b": {"command": "absent --key hush-10"},
        "c": {"url": "http://127.0.0.1:0/mcp?key=hush-11", "headers": {"X-Key": "hush-12"}},
    }
    starts = words[0] == "check" and "--no-start" not in words
    ended = run(*words, servers=servers, env={"OUTSIDE": "hush-02"}, status=int(starts))
    assert "hush" not in ended.stdout + ended.stderr
    assert ("Server=db;Password=***;" in ended.stdout) == starts


def test_the_tools_that_a_cache_wildcard_skips_are_named(run):
    shown = run("check", servers={"a": entry(include=["echo", "big", "sleep"], cache={"*": 5, "big": 5})})
    assert "the `cache` wildcard skips: sleep\n" in shown.stdout


def test_a_rule_that_names_no_tool_is_pointed_out(run, catalog):
    servers = {
        "a": entry(exclude=["a__crash", "future_*"], cache={"ecko": 5}),
        "b": entry(catalog=catalog({"name": "wipe"})),
    }
    ended = run("check", "--json", servers=servers, defaults={"exclude": ["wipe"]})
    report = json.loads(ended.stdout)["servers"]
    assert report["a"]["warnings"] == [
        "`exclude` names a__crash, which is none of this server's own tool names. Did you mean crash?",
        "`cache` names ecko, which is none of this server's own tool names. Did you mean echo?",
    ]
    assert report["b"]["warnings"] == []


def test_a_deny_that_just_misses_a_tool_is_pointed_out(run):
    deny = ["a__crsh", "a__echo", "a__renamed_sleep", "a__future_*", "a__file:///x", "a__zzzz"]
    servers = {"a": entry(scope="shared", sandbox=False, rename={"sleep": "renamed_sleep"})}
    ended = run("check", "--json", servers=servers, auth={"keys": "k.json"}, roles={"r": {"deny": deny}})
    assert json.loads(ended.stdout)["servers"]["a"]["warnings"] == [
        "`roles.r.deny` names a__crsh, which is no tool. Did you mean a__crash?"
    ]


@pytest.mark.parametrize(
    ("tools", "discovery", "warned"), [(80, "list", 0), (81, "list", 1), (81, "search", 0)]
)
def test_more_tools_than_a_client_takes(run, catalog, tools, discovery, warned):
    server = entry(catalog=catalog(*({"name": f"t{n}"} for n in range(tools))), include=["t[0-9]*"])
    shown = run("check", servers={"a": server}, discovery=discovery).stdout
    assert shown.count("81 tools exceed the limit of Cursor (80). Use") == shown.count("Warning") == warned


def test_no_start_lists_what_is_missing_and_does_not_fail(run, tmp_path):
    servers = {
        "a": entry(record=str(tmp_path / "record"), colour="red"),
        "b": {"command": "absent", "env": {"K": "${UNSET_KEY}"}},
        "c": entry(envFile="absent.env"),
    }
    tls = {"cert": "absent.pem", "key": __file__}
    report = json.loads(run("check", "--no-start", "--json", servers=servers, tls=tls).stdout)
    a, b, c = report["servers"].values()
    assert a == {"transport": "stdio", "disabled": False, "state": "not started", "problems": []}
    assert "UNSET_KEY is not set" in b["problems"][0] and "absent was not found" in b["problems"][1]
    assert "absent.env cannot be read" in c["problems"][0]
    assert [warning.split(":")[0] for warning in report["warnings"]] == ["mcpServers.a", "tls.cert"]
    assert not (tmp_path / "record").exists()


def test_a_server_that_needs_a_caller_is_skipped(run):
    assert "a (stdio): skipped" in run("check", servers={"a": entry(env={"T": "${header:X-Token}"})}).stdout


def test_without_a_config_the_installed_clients_are_named():
    write_atomically(client_config("cursor"), b"{}")
    assert "add --config cursor\n" in trunkline("check", "--no-start").stdout


def test_a_redis_that_does_not_answer_is_named_without_its_password(run, tmp_path):
    servers = {"a": entry(cache={"echo": 60})}
    with RedisServer(tmp_path, "--requirepass", "open-sesame") as redis:
        url = redis.url.replace("//", "//:open-sesame@")
        assert "Redis" not in run("check", servers=servers, redis=url).stdout
    shown = run("check", servers=servers, redis=url).stdout
    assert "Warning: redis: cannot use Redis" in shown and "open-sesame" not in shown
    assert "Redis" not in run("check", "--no-start", servers=servers, redis=url).stdout


def test_an_issuer_that_cannot_be_reached_is_named(run):
    auth = {"signIn": {"issuer": f"http://127.0.0.1:{free_port()}", "clientId": "gateway"}}
    settings = {"servers": {}, "auth": auth, "publicUrl": "http://127.0.0.1:8000"}
    assert "nobody can sign in. The identity provider cannot be reached" in run("check", **settings).stdout
    assert "nobody can sign in" not in run("check", "--no-start", **settings).stdout
