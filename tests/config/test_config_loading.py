import json
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import trunkline
from trunkline.config.errors import ConfigError
from trunkline.config.load import load_config
from trunkline.config.places import client_config, config_dir
from trunkline.config.rates import parse_rate
from trunkline.util.files import write_atomically

AUTH = {"auth": {"keys": "keys.json"}}


def one(**entry):
    return {"mcpServers": {"s": {"command": "x", **entry}}}


def save(path, name):
    write_atomically(path, json.dumps({"mcpServers": {name: {"command": "x"}}}).encode())
    return str(path)


def test_configs_are_looked_for_in_order_and_never_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for planted in ("config.json", ".mcp.json", "cursor"):
        save(tmp_path / planted, "planted")
    assert list(load_config(None).servers) == ["dns", "hello", "counter"]
    assert load_config(None).path is None
    save(config_dir() / "config.json", "default")
    assert list(load_config(None).servers) == ["default"]
    monkeypatch.setenv("TRUNKLINE_CONFIG", save(tmp_path / "a.json", "variable"))
    assert list(load_config(None).servers) == ["variable"]
    save(client_config("cursor"), "client")
    assert list(load_config("cursor").servers) == ["client"]
    assert load_config("config.json").path == str(tmp_path / "config.json")
    with pytest.raises(ConfigError, match=r"no such file.*installed client: cursor"):
        load_config("zed")


def test_bundled_servers_bring_their_own_settings(read):
    servers = {"d": {"bundled": "dns"}, "c": {"bundled": "counter", "transport": "http", "args": ["-v"]}}
    dns, counter = read({"mcpServers": servers, **AUTH}).servers.values()
    assert (dns.command, dns.scope, dns.cache) == (sys.executable, "shared", {"dns_lookup": 3600})
    assert counter.args == ("-P", "-m", "trunkline_backends", "counter", "-v", "--http", "${PORT}")
    assert (counter.url, counter.scope, counter.prefix) == ("http://127.0.0.1:${PORT}/mcp", "user", "c")


def test_a_server_overrides_the_defaults_but_cannot_unhide_a_tool(read):
    defaults = {"timeout": 5, "lazy": True, "exclude": ["drop"], "env": {"A": "1", "B": "1"}}
    server = read(one(timeout=9, exclude=["wipe"], env={"B": "2"}) | {"defaults": defaults}).servers["s"]
    assert (server.timeout, server.lazy, server.exclude) == (9, True, ("drop", "wipe"))
    assert server.env == {"A": "1", "B": "2"}


def test_an_entry_is_equal_after_an_edit_elsewhere(read):
    before = read(one(args=["${A}"])).servers["s"]
    assert read(one(args=["${A}"]) | {"discovery": "search"}).servers["s"] == before


def test_top_level_values_expand_and_paths_are_relative_to_the_file(read, tmp_path, monkeypatch):
    monkeypatch.setenv("STORE", "redis://127.0.0.1:1/0")
    config = read({"redis": "${STORE}", "publicUrl": "${NOT_SET:-}", "audit": "log/a.jsonl", **AUTH})
    assert (config.redis, config.public_url) == ("redis://127.0.0.1:1/0", None)
    assert (config.audit.path, config.auth.keys) == (
        str(tmp_path / "log/a.jsonl"),
        str(tmp_path / "keys.json"),
    )


PLAIN = json.dumps(
    {"mcpServers": {"é": {"command": "x", "args": ["a//b", "/* c */"], "timeout": 5}}}, indent=1
)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + PLAIN.encode(),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        "\ufeff// mine\n" + PLAIN.replace(": 5", ": 5, /* slow */"),
        PLAIN.replace(": 5", ': "5"'),
        PLAIN.replace('"timeout"', '"env": null, "cwd": "", "timeout"'),
    ],
    ids=["bom", "utf-16", "crlf", "comments", "quoted number", "blanks"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    assert read(saved).servers == read(PLAIN).servers


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "is empty"),
        (PLAIN[:-9], r"not valid JSON: line \d+"),
        ('{"a": [' + "1, " * 100_000, "line 1 .*only up to 256 KiB"),
        ("[]", "must hold an object"),
        ("[" * 100_000, "nested too deeply"),
        (b'{"a": "\xe9"}', "line 1 is not UTF-8"),
        ({"mcpServers": []}, "mcpServers: must be an object"),
        ({"mcpServers": {"s": "npx x"}}, r"mcpServers\.s: must be an object"),
        ({"mcpServers": {"s": {"comand": "x"}}}, r"mcpServers\.s: names no server"),
        ({"mcpServers": {"s": {"bundled": "dsn"}}}, "Choose one of dns"),
        ({"mcpservers": {}}, 'Write "mcpServers"'),
        (one(cache=True), r's\.cache: .* Write it as in "cache": \{"search_\*": 300\}'),
        (one(cache={"*": "5m"}), r"s\.cache\.\*: .* with seconds for each tool"),
        (one(rate=1000), 'Write it as in "rate": "1000/day"'),
        (one(confirm=True), r'Write it as in "confirm": \["delete_\*"\]'),
        (one(lazy=["x"]), r"s\.lazy: expected true or false, got a list\. Correct the value"),
        (one(args="-y x"), r"s\.args: expected a list, got text"),
        (one(scope="all"), r"s\.scope: .*user, shared, session"),
        (one(type="sse"), 'needs a "url"'),
        (one(timeout=-1), r"s\.timeout: expected a number > 0"),
        (one(timeout=float("nan")), r"s\.timeout"),
        (one(disabled="yes"), r"s\.disabled: must be true or false"),
        (one(exlude=["a"]), r's\.exlude: .*Write "exclude"'),
        (one(disbled=True), 'Write "disabled"'),
        (one(Include=["a"]), 'Write "include"'),
        (one(exclude_tools=["a"]), 'Write "excludeTools"'),
        (one(deny=["a"]), "no effect on a server"),
        ('{"roles": {"r": {"deny": ["a"], "deny": ["b"]}}}', '"deny" is written twice'),
        ({"defaults": {"exculde": []}}, r"defaults\.exculde"),
        ({"exclude": ["a"]}, "no effect at the top level"),
        ({"rolse": {}}, 'Write "roles"'),
        ({"roles": {"dev": {"dney": []}}}, r'roles\.dev\.dney: .*Write "deny"'),
        ({"roles": {"dev": {"rate": "fast"}}}, r"roles\.dev\.rate: 'fast' is not a rate"),
        ({"limits": {"session": 1}}, 'Write "sessions"'),
        ({"limits": {"sessions": 0}}, r"limits\.sessions"),
        ({"auth": {}}, "no way to sign in"),
        ({"auth": {"jwt": {"issuer": "i"}}}, r"auth\.jwt: .*audience"),
        ({"redis": "${NOT_SET}"}, "redis: the variable NOT_SET is not set"),
        ({"configVersion": 2}, "Upgrade Trunkline"),
        (one() | AUTH, r's\.scope: must be written when "auth" is on'),
        (one(args=["${user}"]), 'needs "auth"'),
        (one(args=["${user}"]) | {"auth": "none"}, 'needs "auth"'),
        (one(args=["${user}"], scope="shared") | AUTH, "one instance for everyone"),
        (one(env={"A": "${header:X}"}, scope="shared"), "one instance for everyone"),
        (one(env={"A": "${header:AUTHORIZATION}"}), "gateway credential"),
        (one(command="${header:X}"), "may not choose the command"),
        (one(env={"PATH": "/opt/${header:X}"}), "may not choose the command"),
        (one(url="https://${header:X}/mcp"), "may not choose the command"),
        (one(url="https://example.com${header:X}"), "may not choose the command"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_is_named_with_its_file(read, tmp_path, content, message):
    with pytest.raises(ConfigError, match=message) as caught:
        read(content)
    assert str(caught.value).startswith(f"{tmp_path / 'config.json'}: ")


@pytest.mark.parametrize(
    "content",
    [one(args="hunter2-secret"), {"redis": "rdis://:hunter2-secret@h"}, '{"a": "hunter2-secret" "b"}'],
)
def test_an_error_does_not_quote_a_value(read, content):
    with pytest.raises(ConfigError) as caught:
        read(content)
    assert "hunter2" not in str(caught.value)


def test_with_auth_a_scope_may_come_from_the_defaults_or_from_naming_the_caller(read):
    assert read(one() | AUTH | {"defaults": {"scope": "shared"}}).servers["s"].scope == "shared"
    assert read(one(args=["${user}"]) | AUTH).servers["s"].scope == "user"


def test_other_unknown_keys_are_only_noted(read):
    assert read(one(colour="red") | {"$schema": "s", "theme": 1, "rules": []}).notes == (
        "unknown keys are ignored: theme, rules",
        "mcpServers.s: unknown keys are ignored: colour",
    )


def test_a_config_cannot_start_its_own_gateway(read, tmp_path):
    def runs(config):
        return read(one(command="trunkline", args=["serve", "--config", config])).servers["s"]

    assert runs(str(tmp_path / "config.json")).disabled
    assert not runs(save(tmp_path / "other.json", "a")).disabled


def test_plain_json_loads_no_other_parser(tmp_path):
    code = "import sys, trunkline.config.load as l; l.load_config(sys.argv[1]); print(*sys.modules)"
    run = subprocess.run(
        [sys.executable, "-c", code, save(tmp_path / "a.json", "a")], capture_output=True, check=True
    )
    assert not {b"json5", b"tomllib", b"tomlkit"} & set(run.stdout.split())


@pytest.mark.parametrize(
    ("text", "rate"),
    [("600/minute", (600, 60)), ("5 per 10 seconds", (5, 10)), ("1/H", (1, 3600)), ("2 / days", (2, 86400))],
)
def test_rates(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize("text", ["", "600", "0/minute", "5/0s", "5/ms", "-1/hour", "1/month"])
def test_what_is_not_a_rate(text):
    with pytest.raises(ConfigError):
        parse_rate(text)


def test_a_write_follows_a_link_and_keeps_or_narrows_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch()
    real.chmod(0o664)
    link.symlink_to(real)
    write_atomically(link, b"one", private=False)
    assert (link.is_symlink(), real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (True, b"one", 0o664)
    write_atomically(link, b"two")
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


def test_rival_writers_never_leave_a_mixture(tmp_path):
    path = tmp_path / "new" / "file"

    def write_and_read(number):
        write_atomically(path, bytes([number]) * 100_000)
        data = path.read_bytes()
        return len(data), len(set(data))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(24))) == {(100_000, 1)}
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("c.json", r"C:\tools\bin"),
        ("c.json", r"C:\new"),
        ("c.json", r"C:\Program Files\x"),
        ("c.json", r"\\nas\share"),
        ("c.json", r"^\d+$"),
        ("c.toml", r"C:\tools\bin"),
    ],
)
def test_a_backslash_that_would_be_lost_is_an_error_that_names_its_line(gateways, name, written):
    forms = {
        "c.json": '// "C:\\x"\n{"mcpServers": {"a": {"command": "x", "args": ["Q:\\n", "//",\n"%s"]}}}',
        "c.toml": '[mcp_servers.a] # "C:\\x"\ncommand = \'C:\\x\'\nargs = ["%s"]',
    }
    path = gateways.folder / name
    path.write_text(forms[name] % written)
    assert "line 3 has a single backslash" in trunkline("check", "--no-start", "--config", path).stderr
    path.write_text(forms[name] % written.replace("\\", "\\\\"))
    assert load_config(str(path)).servers["a"].args[-1] == written
