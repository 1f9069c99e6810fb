"""Arguments reach the program behind a batch file as they were written, or are refused by name."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.robustness.watch import config, failure
from tests.support.clients import Failure, connect
from tests.support.gateway import trunkline
from tests.team.crew import Team
from tests.windows import shims
from tests.windows.shims import PROGRAM, batch_file, busy_shim, plain_shim
from trunkline import Gateway
from trunkline.config.launch.commands import find_command

pytestmark = pytest.mark.anyio

QUOTABLE = ["a?x=1&y=2", "pkg@^1.2.0", "a|b", "<c>", "(d)", "!OS!", "", "e f\\", '{"g": "h&i\\""}', "é中😀"]
UNQUOTABLE = ["%OS%", "postgres://me:p%40ss@db/a%2Fb", "two\nlines", "x" * 9000]


def npm_shim(path):
    """As npm installs a package's command. Python stands in for Node."""
    node_beside(path, "node_modules/tool/cli.js")
    return batch_file(
        path,
        "@ECHO off",
        "SET dp0=%~dp0",
        'IF EXIST "%dp0%\\node.exe" (',
        '  SET "_prog=%dp0%\\node.exe"',
        ")",
        '"%_prog%"  "%dp0%\\node_modules\\tool\\cli.js" %*',
    )


def npx_shim(path):
    node_beside(path, "node_modules/npm/bin/npx-cli.js")
    return batch_file(
        path,
        "@ECHO OFF",
        'SET "NODE_EXE=%~dp0\\node.exe"',
        'SET "NPX_CLI_JS=%~dp0\\node_modules\\npm\\bin\\npx-cli.js"',
        '"%NODE_EXE%" "%NPX_CLI_JS%" %*',
    )


def node_beside(path, script):
    (path.parent / script).parent.mkdir(parents=True)
    shutil.copy(shims.__file__, path.parent / script)
    for file in [*Path(sys.base_prefix).glob("[pvuz]*.dll"), Path(sys.base_prefix, "python.exe")]:
        shutil.copy(file, path.parent / file.name.replace("python.exe", "node.exe"))
    (path.parent / "pyvenv.cfg").write_text(f"home = {sys.base_prefix}")


def calling_shim(path):
    return batch_file(path, "@echo off", f'call "{busy_shim(path.with_name("inner.cmd"))}" %*')


def delaying_shim(path):
    return batch_file(path, "@echo off", "setlocal EnableDelayedExpansion", f"{PROGRAM} %*")


def storing_shim(path):
    return batch_file(path, "@echo off", 'set "ALL=%*"', f"{PROGRAM} %ALL%")


@pytest.mark.parametrize("shim", [plain_shim, npm_shim, npx_shim])
async def test_a_shim_that_only_names_a_program_takes_any_argument(gateways, tmp_path, shim):
    found = {"searchPath": [str(shim(tmp_path / "Tools (x86)" / "tool.cmd").parent)]}
    servers = config(
        quoted={"command": "tool", "args": QUOTABLE, **found},
        direct={"command": "tool", "args": QUOTABLE + UNQUOTABLE, **found},
        wrapped={"command": "cmd", "args": ["/c", "tool", *QUOTABLE, *UNQUOTABLE[1:]], **found},
    )
    async with connect(gateways.stdio(servers)) as client:
        assert (await client.report("quoted__report"))["args"] == QUOTABLE
        assert (await client.report("direct__report"))["args"] == QUOTABLE + UNQUOTABLE
        assert (await client.report("wrapped__report"))["args"] == QUOTABLE + UNQUOTABLE[1:]


async def test_an_ampersand_in_the_shims_folder_does_no_harm(gateways, tmp_path):
    servers = config(
        a={"command": str(npm_shim(tmp_path / "R&D" / "a.cmd")), "args": ["x"]},
        b={"command": str(busy_shim(tmp_path / "R&D" / "b.cmd")), "args": ["x"]},
    )
    async with connect(gateways.stdio(servers)) as client:
        assert [(await client.report(f"{name}__report"))["args"] for name in "ab"] == [["x"], ["x"]]


def test_a_shim_that_prepares_for_node_is_never_skipped(gateways, tmp_path):
    (tmp_path / "main.js").touch()
    shim = batch_file(tmp_path / "serve.cmd", "cd /d %~dp0", 'node "%~dp0main.js" %*')
    path = gateways.write(config(a={"command": str(shim), "args": ["100%"]}))
    assert "argument 1 holds '%'" in trunkline("check", "--no-start", "--config", path).stdout


async def test_any_other_batch_file_runs_in_full(gateways, tmp_path):
    shim = str(busy_shim(tmp_path / "serve.bat"))
    servers = config(
        a={"command": shim, "args": QUOTABLE},
        b={"command": "CMD.EXE /d /C serve", "args": QUOTABLE, "cwd": str(tmp_path)},
        c={"command": f'"{shim}" --root="C:\\my files" O\'Neil'},
    )
    async with connect(gateways.stdio(servers)) as client:
        for report in [await client.report(f"{name}__report") for name in "ab"]:
            assert (report["args"], report["prepared"]) == (QUOTABLE, True)
        assert (await client.report("c__report"))["args"] == ["--root=C:\\my files", "O'Neil"]


async def test_a_script_for_cmd_is_still_run_by_cmd(gateways, tmp_path):
    busy_shim(tmp_path / "serve.cmd")
    servers = config(
        words={
            "command": "cmd",
            "args": ["/c", "cd", "/d", str(tmp_path), "&&", "serve.cmd", "%SYSTEMDRIVE%"],
        },
        line={"command": "cmd", "args": ["/c", "serve.cmd %SYSTEMDRIVE%"], "cwd": str(tmp_path)},
    )
    async with connect(gateways.stdio(servers)) as client:
        for name in servers["mcpServers"]:
            assert re.fullmatch("[A-Za-z]:", *(await client.report(f"{name}__report"))["args"])


def test_check_names_the_argument_and_the_remedy_but_not_the_value(gateways, tmp_path):
    shim = str(busy_shim(tmp_path / "serve.cmd"))
    servers = config(
        a={"command": shim, "args": ["--db", "hunter%32"]},
        b={"command": "cmd", "args": ["/c", shim, "%USERPROFILE%\\notes"]},
    )
    done = trunkline("check", "--config", gateways.write(servers))
    said = " ".join(done.stdout.split())
    assert done.returncode == 1 and "hunter" not in said + done.stderr
    assert "argument 2 holds '%'" in said and 'give the value in "env"' in said
    assert "argument 3 holds %USERPROFILE%" in said and "write ${USERPROFILE}" in said


async def test_a_callers_value_arrives_unchanged_or_is_refused(gateways, tmp_path):
    shim, args = str(busy_shim(tmp_path / "serve.cmd")), ["--url=a?b&token=${header:X-Token}"]
    team = Team(tmp_path, {"a": {"command": "cmd", "args": ["/c", shim, *args]}})
    headers = team.join("ada")
    gateway = gateways.http(team.path)
    async with connect(gateway, headers=headers | {"X-Token": "a+b=="}) as client:
        assert (await client.report("a__report"))["args"] == ["--url=a?b&token=a+b=="]
    for value in ("a&echo", "%OS%", 'a"b'):
        async with connect(gateway, headers=headers | {"X-Token": value}) as client:
            try:
                said = await failure(client, "a__report")
            except Failure as error:
                said = error.message
            assert "x-token header cannot be used here" in said.lower()


PIECES = [*"&|<>^\"\\!() \t,;='`~*?/@aé😀", '\\"', '""', "!OS!", "&echo ", "/?"]
RARE_PIECES = ["%", "%OS%", "%1", "%~", "\n", "\r", "\x1a"]


def words(pieces):
    word = st.lists(st.sampled_from(pieces), max_size=6).map("".join)
    # After `cmd /c`, an operator that stands alone makes the words a script.
    return st.lists(word.filter(lambda each: not re.fullmatch(r"[&|<>]{1,2}", each)), min_size=1, max_size=6)


@pytest.mark.parametrize("shim", [plain_shim, busy_shim, calling_shim, delaying_shim, storing_shim])
@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(args=words(PIECES) | words(PIECES + RARE_PIECES), wrapped=st.booleans())
@example(args=["a b", "c"], wrapped=False)
async def test_any_argument_arrives_unchanged_or_is_refused_by_name(tmp_path, shim, args, wrapped):
    command, *before = *(["cmd", "/c"] if wrapped else []), str(shim(tmp_path / "my tools" / "serve.cmd"))
    servers = config(a={"command": command, "args": before + args})
    async with Gateway(servers) as gateway, gateway.connect() as session:
        try:
            result = await session.call_tool("a__report", {})
        except Exception as error:
            result = {"content": str(error)}
    if "structuredContent" in result:
        assert result["structuredContent"]["args"] == args
        return
    refusal = re.search(r"argument (\d+) holds", str(result))
    assert refusal, result
    refusable = {plain_shim: "%OS%", busy_shim: "[%\n\r\x1a]"}.get(shim, '[%\n\r\x1a&|<>^"!]')
    assert re.search(refusable, (before + args)[int(refusal[1]) - 1])


def test_the_batch_file_is_taken_and_not_the_shell_script_beside_it(tmp_path):
    for name in ("npx", "npx.cmd", "node.exe"):
        (tmp_path / name).touch()
    env = {"PATH": str(tmp_path), "PATHEXT": ".EXE;.CMD"}
    assert find_command("npx", env, None, ())[0] == [str(tmp_path / "npx.cmd")]
