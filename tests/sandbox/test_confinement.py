"""What a confined server can and cannot do, tried from inside it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

import trunkline as trunkline_package
from tests.sandbox.prober import entry
from tests.support import scripted
from tests.support.clients import connect, text_of
from tests.support.gateway import trunkline
from tests.support.polling import eventually
from tests.team.crew import Team
from trunkline.config.load import config_from

pytestmark = pytest.mark.anyio


class Inside:
    """One user's instance of a prober."""

    def __init__(self, client, server="p"):
        self.client, self.tool = client, f"{server}__run"

    async def __call__(self, code):
        result = await self.client.call(self.tool, {"code": code})
        assert not result.get("isError"), (code, text_of(result))
        return text_of(result)

    async def is_denied(self, code):
        return text_of(await self.client.call(self.tool, {"code": code})).startswith("PermissionError")

    async def cannot_touch(self, path):
        for attempt in ("read_bytes()", "write_text('x')", "unlink()", "rename(Path.home() / 'mine')"):
            assert await self.is_denied(f"Path({str(path)!r}).{attempt}"), (path, attempt)
        assert await self.is_denied(f"os.truncate({str(path)!r}, 0)"), path


@asynccontextmanager
async def inside(gateway, team, user):
    async with connect(gateway.url, headers=team.join(user)) as client:
        yield Inside(client)


def folder(path):
    path.mkdir(parents=True)
    return path


def file(path, text="private"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def checked(config):
    return json.loads(trunkline("check", "--json", "--config", config).stdout)["servers"]


@pytest.mark.parametrize(
    ("auth", "server", "confined"),
    [
        ({"keys": "k"}, {"command": "x"}, True),
        ({"keys": "k"}, {"command": "x", "url": "http://127.0.0.1:${PORT}"}, True),
        ({"keys": "k"}, {"bundled": "workspace"}, True),
        ({"keys": "k"}, {"bundled": "dns"}, False),
        ({"keys": "k"}, {"bundled": "dns", "sandbox": {}}, True),
        ({"keys": "k"}, {"command": "x", "sandbox": False}, False),
        ({"keys": "k"}, {"url": "http://127.0.0.1"}, False),
        ("none", {"command": "x"}, False),
        (None, {"command": "x"}, False),
        (None, {"command": "x", "sandbox": {}}, True),
    ],
)
def test_it_is_on_by_default_with_auth(auth, server, confined):
    config = config_from({"auth": auth, "mcpServers": {"s": server | {"scope": "user"}}})
    assert bool(config.servers["s"].sandbox) == confined


async def test_the_protected_things_win_over_a_grant_of_all_around_them(tmp_path, home, gateways):
    secrets = [file(tmp_path / "vault" / name) for name in ("token", "other.env", "url")]
    secrets[1].write_text("A=b")
    secrets[2].write_text("http://127.0.0.1")
    (tmp_path / "token-link").symlink_to("vault/token")
    os.link(secrets[0], tmp_path / "another-name")
    rotated, notes = file(tmp_path / "audit.jsonl.1"), file(tmp_path / "vault" / "notes")
    grants = {"write": [str(tmp_path), str(home / "trunkline"), "vault/token"], "read": ["keys.json"]}
    others = {"other": entry(env={"T": "${file:token-link}"}, envFile="vault/other.env", disabled=True)}
    team = Team(tmp_path, {"p": entry(sandbox=grants), **others}, origins=["${file:vault/url}"])
    team.key("first")
    gateway = gateways.http(team.path, env={"OPERATORS": "secret"})
    async with inside(gateway, team, "alice") as alice:
        assert await alice(f"Path({str(notes)!r}).write_text('open')") == "4"
        await team.audited(1)
        # Both are replaced by a rename while the server runs.
        team.key("later")
        team.change(maxNameLength=50)
        (registration,) = (home / "trunkline" / "run").glob("*.json")
        links = [tmp_path / "token-link", tmp_path / "another-name"]
        for path in (team.path, team.keys_path, team.audit_path, rotated, registration, *secrets, *links):
            await alice.cannot_touch(path)
        await alice("os.symlink(%r, Path.home() / 'link')" % str(team.keys_path))  # noqa: UP031
        pid = gateway.process.pid
        for code in (
            "(Path.home() / 'link').read_text()",
            f"os.listdir({str(home / 'trunkline')!r})",
            f"os.rename({str(tmp_path / 'vault')!r}, {str(tmp_path / 'moved')!r})",
            f"open({str(home / 'trunkline' / 'planted')!r}, 'w')",
            f"open('/proc/{pid}/environ').read()",
            f"open('/proc/{pid}/mem')",
            f"open('/proc/{pid}/root{team.keys_path}')",
        ):
            assert await alice.is_denied(code), code
        # PTRACE_SEIZE
        assert await alice(f"__import__('ctypes').CDLL(None).ptrace(0x4206, {pid}, 0, 0)") == "-1"
        version = int(await alice("__import__('ctypes').CDLL(None).syscall(444, 0, 0, 1)"))
        address = json.loads(registration.read_text())["address"]
        assert await alice.is_denied(f"os.kill({pid}, 0)") == (version >= 6)
        assert await alice.is_denied(f"socket.socket(1).connect({address!r})") == (version >= 9)
    gateway.wait_for_log(r"p: sandbox.write: \S+ is protected")
    gateway.wait_for_log(r"p: sandbox.write: \S+ holds the gateway")
    gateway.wait_for_log(r"p: the sandbox kept it from \S+, which is protected")


async def test_a_server_in_the_configs_folder_reads_a_plug_in_but_cannot_change_it(tmp_path, gateways):
    etc = folder(tmp_path / "etc")
    plugin = file(etc / "policies.py", "def none(route, forward):\n    return forward\n")
    cached, notes = file(etc / "__pycache__" / "policies.pyc"), file(etc / "data" / "notes")
    package = Path(trunkline_package.__file__).parent
    team = Team(etc, {"p": entry(package.parent, package / "cli", cwd=str(etc))}, plugins=["policies:none"])
    async with inside(gateways.http(team.path), team, "alice") as alice:
        await alice(f"open({str(notes)!r}, 'a')")
        for path in (plugin, cached, package / "gateway.py", package / "cli" / "main.py"):
            await alice(f"open({str(path)!r}).read()")
            assert await alice.is_denied(f"open({str(path)!r}, 'a')"), path


async def test_a_folder_for_a_servers_data_is_made_at_its_first_start(tmp_path, home, gateways):
    made = [tmp_path / "new" / name for name in ("flag", "option", "variable")]
    others = [tmp_path / "misspelled", home / "trunkline" / "logins" / "a"]
    args = "--data-dir", made[0], f"--output-dir={made[1]}", "--directory", others[0], "--log-dir", others[1]
    team = Team(tmp_path, {"p": entry(*args, env={"CACHE_DIR": str(made[2])})})
    async with inside(gateways.http(team.path), team, "alice") as alice:
        for place in made:
            await alice(f"Path({str(place)!r}, 'a').write_text('a')")
    assert not any(place.exists() for place in others)


def test_without_a_state_folder_the_server_fails_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_HOME", str(file(tmp_path / "file") / "state"))
    assert "Set TRUNKLINE_HOME" in checked(Team(tmp_path, {"p": entry()}).path)["p"]["error"]


def test_check_warns_of_data_that_a_server_could_not_keep(tmp_path):
    etc, data = folder(tmp_path / "etc"), folder(tmp_path / "data")
    memory = {"env": {"MEMORY_FILE_PATH": str(data / "memory.jsonl")}}
    servers = {
        "file": entry(**memory),
        "beside": entry(cwd=str(etc)),
        "file-beside": entry("--db", file(etc / "a.db")),
        "granted": entry(**memory, sandbox={"write": [str(data)]}),
        "reading": entry("--db", file(data / "a.db"), sandbox={"read": [str(data / "a.db")]}),
    }
    warnings = {name: str(each["warnings"]) for name, each in checked(Team(etc, servers).path).items()}
    assert re.search(r'env.MEMORY_FILE_PATH: .* only read .*"sandbox.write"', warnings["file"])
    assert "Move its data to a subfolder" in warnings["beside"]
    assert "Move it to a subfolder" in warnings["file-beside"]
    assert warnings["granted"] == warnings["reading"] == "[]"


async def test_it_writes_only_its_own_folders_and_those_that_its_settings_name(tmp_path, gateways):
    named = {name: folder(tmp_path / name) for name in ("arg", "option", "env", "cwd", "granted")}
    reading, elsewhere = folder(tmp_path / "reading"), file(tmp_path / "elsewhere" / "file")
    server = entry(
        *(named["arg"], f"--root={named['option']}", reading, elsewhere),
        env={"DATA": str(named["env"]), "CHOSEN": "${header:X-Place}"},
        cwd=str(named["cwd"]),
        sandbox={"write": ["granted"], "read": [str(reading)]},
    )
    team = Team(tmp_path, {"p": server})
    gateway = gateways.http(team.path)
    async with connect(
        gateway.url, headers=team.join("alice") | {"X-Place": str(elsewhere.parent)}
    ) as client:
        alice = Inside(client)
        for place in (*map(repr, map(str, named.values())), "Path.home()", "os.environ['TMPDIR']"):
            await alice(f"Path({place}, 'new').write_text('x')")
        assert await alice(f"open({str(elsewhere)!r}).read()") == "private"
        await alice("subprocess.run('echo >/dev/null', shell=True, check=True)")
        for path in (elsewhere, elsewhere.parent / "new", reading / "new", tmp_path / "new"):
            assert await alice.is_denied(f"open({str(path)!r}, 'w')"), path


async def test_users_reach_nothing_of_each_other_and_keep_their_homes(tmp_path, home, gateways):
    data, state = folder(tmp_path / "data"), home / "trunkline"
    server = entry(f"{data}/${{user}}", env={"F": f"{state}/notes-${{user}}/notes.json"})
    team = Team(tmp_path, {"p": server, "all": entry(data, scope="shared")})
    gateway = gateways.http(team.path)
    places = ["Path.home()", "os.environ['TMPDIR']", "os.sys.argv[1]", "Path(os.environ['F']).parent"]
    async with inside(gateway, team, "alice") as alice:
        await alice("1")
        # Bob's folders are made after her instance has started, and hers before his.
        async with inside(gateway, team, "bob") as bob:
            for owner, other in ((alice, bob), (bob, alice)):
                for place in places:
                    path = await owner(f"[p := Path({place}, 'note'), p.write_text('mine')][0]")
                    await other.cannot_touch(path)
                    await Inside(other.client, "all").cannot_touch(path)
                    assert await other.is_denied(f"os.listdir({os.path.dirname(path)!r})")
                assert await other.is_denied(f"open('/proc/{await owner('os.getpid()')}/environ').read()")
    gateway.stop()
    async with inside(gateways.http(team.path), team, "alice") as alice:
        assert [await alice(f"Path({place}, 'note').read_text()") for place in places] == ["mine"] * 4


async def test_a_secret_stays_closed_when_its_links_are_swapped_as_kubernetes_does(tmp_path, gateways):
    mount = file(tmp_path / "mount" / "..1" / "token").parents[1]
    (mount / "..data").symlink_to("..1")
    (mount / "token").symlink_to("..data/token")
    team = Team(
        tmp_path, {"p": entry(mount), "q": entry(env={"T": "${file:mount/token}"})}, audit="/dev/stderr"
    )
    async with inside(gateways.http(team.path), team, "alice") as alice:
        await alice.cannot_touch(mount / "..1" / "token")
        assert await alice.is_denied(f"os.unlink({str(mount / '..data')!r})")
        file(mount / "..2" / "token")
        (mount / "..new").symlink_to("..2")
        (mount / "..new").replace(mount / "..data")
        await alice.cannot_touch(mount / "token")
        # The audit file's links lead through /proc.
        await alice("open('/proc/self/status').read()")


async def test_a_path_in_the_state_folder_is_open_once_it_is_named(tmp_path, home, gateways):
    tools, other = file(home / "trunkline" / "tools" / "a"), file(home / "trunkline" / "other" / "a")
    data, logins = folder(home / "trunkline" / "data"), file(home / "trunkline" / "logins" / "a")
    team = Team(tmp_path, {"p": entry(data, logins.parent, sandbox={"read": [str(tools.parent)]})})
    async with inside(gateways.http(team.path), team, "alice") as alice:
        await alice(f"Path({str(data)!r}, 'copy').write_text(open({str(tools)!r}).read())")
        assert await alice.is_denied(f"open({str(tools)!r}, 'w')")
        for path in (other, logins):
            await alice.cannot_touch(path)


async def test_the_workspace_server_works_in_its_root(tmp_path, gateways):
    root = file(tmp_path / "project" / "a.txt").parent
    server = {"bundled": "workspace", "args": ["--root", str(root), "--allow", "cp"], "scope": "shared"}
    team = Team(tmp_path, {"w": server})
    async with connect(gateways.http(team.path).url, headers=team.join("alice")) as client:
        await client.call("w__run_command", {"command": "cp a.txt b.txt"})
        await client.call("w__run_command", {"command": f"cp {team.keys_path} keys"})
    assert sorted(os.listdir(root)) == ["a.txt", "b.txt"]


async def test_a_key_file_that_was_being_written_at_the_servers_start_is_protected(tmp_path, gateways):
    root = file(tmp_path / "project" / "a.txt").parent
    server = {"bundled": "workspace", "args": ["--root", str(root), "--allow", "cp"], "scope": "shared"}
    team = Team(tmp_path, {"w": server})
    alice, draft = team.join("alice"), tmp_path / ".trunkline-0123456789abcdef.tmp"
    shutil.copy(team.keys_path, draft)
    async with connect(gateways.http(team.path).url, headers=alice) as client:
        await client.call("w__run_command", {"command": "cp a.txt b.txt"})
        draft.replace(team.keys_path)
        await client.call("w__run_command", {"command": f"cp {team.keys_path} keys"})
    assert sorted(os.listdir(root)) == ["a.txt", "b.txt"]


async def test_a_users_name_cannot_choose_a_protected_folder(tmp_path, gateways):
    team = Team(folder(tmp_path / "etc"), {"p": entry(f"{tmp_path}/etc/${{user}}")})
    gateway = gateways.http(team.path)
    async with connect(gateway.url, headers=team.join("keys.json.d")) as client:
        await client.names()
    gateway.wait_for_log("is protected from this user")


async def test_a_secret_file_that_an_edit_adds_is_closed_to_servers_that_ran_before(tmp_path, gateways):
    token = file(tmp_path / "vault" / "token")
    team = Team(tmp_path, {"p": entry()})
    gateway = gateways.http(team.path)
    async with inside(gateway, team, "alice") as alice:
        assert await alice(f"open({str(token)!r}).read()") == "private"
        team.change(mcpServers={"p": entry(), "q": entry(env={"T": "${file:vault/token}"})})
        await eventually(lambda: "Applied the new config" in gateway.log)
        await alice.cannot_touch(token)


def test_a_command_that_starts_one_server_protects_the_files_of_the_others(tmp_path):
    token, audit = file(tmp_path / "vault" / "token"), file(tmp_path / "audit.jsonl", "")
    team = Team(tmp_path, {"p": entry(), "q": entry(env={"T": "${file:vault/token}"})})
    for path in (token, audit):
        code = f"code=open({str(path)!r})"
        done = trunkline("call", "p__run", code, "--config", team.path)
        assert "PermissionError" in done.stdout + done.stderr


@pytest.mark.parametrize("network", [True, False])
async def test_the_network_can_be_taken_away(gateways, network):
    listening = {"bundled": "hello", "transport": "http"}
    config = {"mcpServers": {"p": entry(), "h": listening}, "defaults": {"sandbox": {"network": network}}}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        async with connect(gateways.stdio(config)) as client:
            for code in (
                f"socket.socket().connect({address})",
                f"socket.socket(2, 2).sendto(b'', {address})",
            ):
                assert await Inside(client).is_denied(code) != network
            await Inside(client)("socket.socketpair()")
            while not any(name.startswith("h__") for name in await client.names()):
                await client.notified("notifications/tools/list_changed")


def test_a_file_for_each_user_fails_with_a_step_that_moves_the_data(tmp_path):
    old = file(tmp_path / "data" / "memory-alice.jsonl")
    team = Team(tmp_path, {"p": entry(env={"F": f"{old.parent}/memory-${{user}}.jsonl"})})
    report = checked(team.path)["p"]
    assert report["state"] == "failed"
    new, step = re.search(r"env.F: .* is no folder.* Write (\S+), .*`(.+)`", report["error"]).groups()
    subprocess.run(step.replace("USER", "alice"), shell=True, check=True)
    with open(new.replace("${user}", "alice")) as moved:
        assert moved.read() == "private"
    team.change(mcpServers={"p": entry(env={"F": new})})
    assert checked(team.path)["p"]["state"] == "skipped"


def test_check_names_the_key_that_lets_a_stopped_server_run(tmp_path):
    logs = folder(tmp_path / "logs")
    server = scripted.entry()
    script = f'echo started >{logs}/log && exec "$0" "$@"'
    server = {"command": "sh", "args": ["-c", script, server["command"], *server["args"]]}
    team = Team(tmp_path, {"stopped": server, "allowed": server | {"sandbox": {"write": ["logs"]}}})
    reports = checked(team.path)
    assert reports["allowed"]["state"] == "ready"
    assert re.match(r'the sandbox may have stopped it.*"sandbox.write"', reports["stopped"]["remedy"])


def test_check_says_that_the_key_file_is_protected_and_not_how_to_get_at_it(tmp_path):
    reading = f"cat {tmp_path}/keys.json"
    # Programs write such a line in pieces, which may be read apart.
    slowly = f'said=$({reading} 2>&1); printf %s "${{said%: *}}"; sleep 0.3; echo ": ${{said##*: }}"'
    scripts = {"a": reading, "b": f"exec 3>&1 >&2; {slowly}"}
    team = Team(tmp_path, {name: {"command": "sh", "args": ["-c", text]} for name, text in scripts.items()})
    team.key("ada")
    for report in checked(team.path).values():
        assert f"{team.keys_path}, which is protected" in report["remedy"] and "false" not in report["remedy"]


# Runs Trunkline under a seccomp filter that fails `landlock_create_ruleset`, as a kernel without it does.
WITHOUT_LANDLOCK = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.executable, [sys.executable, "-m", "trunkline", *sys.argv[1:]])
"""


def test_where_the_system_cannot_confine_the_server_fails_with_the_remedy(tmp_path):
    team = Team(tmp_path, {"p": entry(), "free": entry(sandbox=False)})
    command = [sys.executable, "-c", WITHOUT_LANDLOCK, "check", "--json", "--config", team.path]
    reports = json.loads(subprocess.run(command, capture_output=True).stdout)["servers"]
    assert reports["free"]["state"] == "ready"
    assert reports["p"]["state"] == "failed" and '"sandbox": false' in reports["p"]["error"]
