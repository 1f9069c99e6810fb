"""An `envFile` is read as its writer meant it, or the error names the line."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.clients import connect
from tests.support.gateway import trunkline
from tests.support.scripted import entry
from trunkline.config.errors import ConfigError
from trunkline.config.launch.env_file import read_env_file

MEANT = {
    r'"C:\tools\bin"': r"C:\tools\bin",
    r'"C:\new\temp\" # folder': "C:\\new\\temp\\",
    r"'C:\temp\'": "C:\\temp\\",
    r'"C:\\tools\\new"': r"C:\tools\new",
    r'"\\nas\team\reports"': r"\\nas\team\reports",
    r'"%APPDATA%\npm"': r"%APPDATA%\npm",
    r'".\tmp"': r".\tmp",
    r'"--root D:\temp"': r"--root D:\temp",
    r'"tools\bin\node"': r"tools\bin\node",
    r"C:\tools\bin": r"C:\tools\bin",
    r'"-----BEGIN-----\nabc\n-----END-----\n"': "-----BEGIN-----\nabc\n-----END-----\n",
    r'"{\"a\": \"b\tc\"}"': '{"a": "b\tc"}',
    r"'it\'s\n'": r"it's\n",
    '"two\n# lines"': "two\n# lines",
    ' "a # b"  # comment': "a # b",
    "a#b c # comment": "a#b c",
    " # comment": "",
    "it's=$HOME": "it's=$HOME",
    "Zürich": "Zürich",
}


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
async def test_values_reach_the_server_as_meant(gateways, tmp_path, encoding, newline):
    lines = ["# settings", "", "BARE", *(f"export K{n} ={written}" for n, written in enumerate(MEANT))]
    (tmp_path / "vars").write_text("\n".join(lines), encoding, newline=newline)
    (tmp_path / "token").write_text("hush\n", encoding, newline=newline)
    meant = {f"K{n}": value for n, value in enumerate(MEANT.values())} | {"T": "hush"}
    server = entry(envFile="vars", env={"T": "${file:token}"})
    async with connect(gateways.stdio({"mcpServers": {"a": server}})) as client:
        assert (await client.report("a__inspect", env=list(meant)))["env"] == meant


@pytest.mark.parametrize(
    "fault", [b'K="hush', b"K='hush\nL='x'", b'K="hush" x', b"K: hush", b'$env:K="hush"', b"K=hush\xe9"]
)
def test_a_line_that_cannot_be_read_is_named_and_not_quoted(gateways, tmp_path, fault):
    (tmp_path / "vars").write_bytes(b'A="1\n2"\n\n' + fault + b"\nB=2\n")
    config = gateways.write({"mcpServers": {"a": entry(envFile="vars")}})
    run = trunkline("check", "--json", "--config", config)
    assert run.returncode and "vars, line 4" in run.stdout and "hush" not in run.stdout + run.stderr


@settings(derandomize=True, deadline=None)
@given(st.text("aCn:\\\"'#= \n\t.%é", max_size=20))
def test_any_text_is_read_or_refused_and_an_escaped_value_comes_back(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzzed.env"
    path.write_text(f"K={text}", "utf-8")
    try:
        assert "K" in read_env_file(path)
    except ConfigError as error:
        assert ", line " in str(error)
    # Only a value with a backslash of its own cannot be mistaken for a path that was not escaped.
    path.write_text("K=" + json.dumps(f"a\\{text}", ensure_ascii=False), "utf-8")
    assert read_env_file(path) == {"K": f"a\\{text}"}
