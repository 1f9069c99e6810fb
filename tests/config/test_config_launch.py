import os
import subprocess
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.config.errors import ConfigError
from trunkline.config.launch.prepare import fingerprint, prepare, problems
from trunkline.config.models import ServerConfig
from trunkline.config.variables import caller_inputs, escape

seeded = settings(derandomize=True, database=None, deadline=None)
URL = "https://example.com/mcp"


def program(path, text="#!/bin/sh\necho ran"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_variables_are_filled_in_once(server, monkeypatch, tmp_path, home):
    monkeypatch.setenv("A", "${B}!")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("TRUNKLINE_INPUT_API_KEY", "typed")
    (tmp_path / "token").write_text("from-file\n")
    expected = {
        "${A}": "${B}!",
        "${env:A}": "${B}!",
        "${B:-b}${EMPTY:-e}${EMPTY}": "be",
        "${OWN}": "own",
        "${file:token}": "from-file",
        "${input:api-key}": "typed",
        "${userHome}": str(home),
        "$${A} ${f%.txt} $A": "${A} ${f%.txt} $A",
    }
    assert prepare(server(command="true", args=list(expected), env={"OWN": "own"})).args == tuple(
        expected.values()
    )


@seeded
@given(st.text("${}:-Aenv"))
def test_escaped_text_comes_out_as_it_went_in(text):
    assert prepare(ServerConfig(name="s", url=URL, args=(escape(text),))).args == (text,)


def test_a_child_inherits_only_what_it_is_given(server, monkeypatch, tmp_path):
    variables = {"AWS_A": "1", "OTHER": "2", "TRUNKLINE_KEY": "3", "TRUNKLINE_ENV_T": "4", "https_proxy": "5"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    def seen(**entry):
        return variables.keys() & prepare(server(command="true", **entry)).env

    assert seen() == {"https_proxy"}
    assert seen(inheritEnv=["AWS_*", "ABSENT"]) == {"https_proxy", "AWS_A"}
    assert seen(inheritEnv=True) == {"https_proxy", "AWS_A", "OTHER"}
    (tmp_path / "vars").write_bytes(b'\xef\xbb\xbfexport A="a b"\r\n# note\r\nB=file\r\n')
    env = prepare(server(command="true", envFile="vars", env={"B": "${T}"})).env
    assert (env["A"], env["B"]) == ("a b", "4")


def test_every_problem_is_listed_without_starting_anything(server):
    found = problems(
        server(command="no-such-program", args=["${A_1}", "${user}"], envFile="gone", env={"K": "${A_2}"})
    )
    assert [problem.split(":")[0] for problem in found] == ["envFile", "env.K", "args", "command"]
    assert problems(server(command="true", cwd="/srv/${user}", env={"K": "${header:X}"})) == []


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "true", "env": {"K": "${NOT_SET}"}}, r"env\.K: the variable NOT_SET is not set"),
        ({"command": "true", "args": ["${input:key}"]}, "TRUNKLINE_INPUT_KEY"),
        ({"command": "true", "cwd": "/no/such"}, "cwd: /no/such is not a folder"),
        ({"command": "no-such-program hunter2"}, "no-such-program was not found.*Looked in: .*/usr/bin"),
        ({"command": __file__}, "is not executable"),
        ({"url": "example.com/hunter2"}, "not a web address"),
        ({"url": URL, "headers": {"A": "hunter2\nB: c"}}, "line break"),
        ({"url": URL, "headers": {"A": "${header:X-Key}"}}, "no X-Key header"),
    ],
)
def test_what_cannot_start_says_why(server, entry, message):
    with pytest.raises(ConfigError, match=message) as caught:
        prepare(server(**entry))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("written", ["tool", "~/.nvm/versions/node/v22.1.0/bin/tool"])
def test_a_command_and_its_interpreter_are_found_under_a_short_path(server, home, monkeypatch, written):
    for version in ("v9.0.0", "v22.1.0"):
        folder = home / ".nvm/versions/node" / version / "bin"
        program(folder / "tool", "#!/usr/bin/env runtime\n")
        program(folder / "runtime", f"#!/bin/sh\necho {version}")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    launch = prepare(server(command=written))
    assert subprocess.check_output([launch.command], env=launch.env) == b"v22.1.0\n"


def test_a_missing_interpreter_is_named(server, tmp_path):
    with pytest.raises(ConfigError, match="no-runtime, which tool needs, was not found"):
        prepare(server(command=str(program(tmp_path / "tool", "#!/usr/bin/env no-runtime\n"))))


def test_the_working_directory_supplies_no_command(server, tmp_path, monkeypatch):
    program(tmp_path / "planted")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", ".::/usr/bin")
    with pytest.raises(ConfigError, match="not found"):
        prepare(server(command="planted"))


def test_a_command_with_spaces_is_a_path_or_else_a_command_line(server, tmp_path):
    path = program(tmp_path / "My App" / "run")
    assert prepare(server(command="./My App/run", cwd=str(tmp_path))).command == str(path)
    launch = prepare(server(command="run -y 'a b'", args=["c"], searchPath=[str(path.parent)]))
    assert (launch.command, launch.args) == (str(path), ("-y", "a b", "c"))


def test_a_callers_values_are_data(server):
    both = server(command="true", args=["--as=${user}"], env={"K": "${header:X-Key}"})
    assert caller_inputs(both) == (True, ("x-key",))
    launch = prepare(both, "auth0|a b", {"x-key": "/a+b${HOME}"})
    assert (launch.args, launch.env["K"]) == (("--as=auth0|a b",), "/a+b${HOME}")


@pytest.mark.parametrize(
    ("entry", "value"),
    [
        ({"args": ["${header:X}"]}, "--config=x"),
        ({"args": ["${header:X}"]}, "/etc"),
        ({"args": ["/srv/${header:X}"]}, ".."),
        ({"args": ["/srv/${header:X}"]}, "a/b"),
        ({"command": "sh", "args": ["-c", "serve ${header:X}"]}, "a;b"),
        ({"cwd": "${header:X}"}, "a/b"),
        ({"envFile": "${header:X}.env"}, "../other"),
        ({"env": {"F": "/srv/${header:X}.json"}}, "..\\other"),
        ({"env": {"F": "${header:X}"}}, "../other"),
        ({"url": "https://example.com/${header:X}/mcp"}, ".."),
        ({"url": URL, "headers": {"A": "${header:X}"}}, "a\r\nB: c"),
    ],
)
def test_a_callers_value_cannot_steer_the_server(server, entry, value):
    with pytest.raises(ConfigError, match="the X header cannot be used here"):
        prepare(server(**{"command": "true"} | entry), headers={"x": value})


@seeded
@given(
    st.text(st.characters(min_codepoint=32, exclude_categories=["Cc", "Cs"])).filter(lambda t: t.strip(". "))
)
def test_a_callers_value_is_one_segment_of_a_url(user):
    url = urlsplit(prepare(ServerConfig(name="s", url="https://example.com/${user}/mcp"), user).url)
    assert [unquote(part) for part in url.path.split("/")] == ["", user, "mcp"]


def test_secrets_are_known_wherever_they_are_written(server, monkeypatch):
    monkeypatch.setenv("V", "secret-1")
    monkeypatch.setenv("AMBIENT_TOKEN", "secret-2")
    args = [
        "${V}",
        "--api-key",
        "secret-3",
        "--token=secret-4",
        "postgres://me:secret-5@db/x",
        "ordinary",
        "${HOME}",
    ]
    env = {"PASSWORD": "secret-6", "MODE": "verbose", "PIN_KEY": "12"}
    url = "https://example.com/0123456789abcdef0123/mcp?k=secret%2D7"
    entry = {"args": args, "env": env, "url": url, "headers": {"Authorization": "Bearer secret-8"}}
    launch = prepare(server(command="true", inheritEnv=["AMBIENT_TOKEN"], **entry))
    assert {f"secret-{number}" for number in range(1, 9)} | {"0123456789abcdef0123"} <= set(launch.secrets)
    assert not {"ordinary", "verbose", "12", os.environ["HOME"]} & set(launch.secrets)
    assert "secret-" not in repr(launch)


def test_a_fingerprint_follows_what_is_reached_and_nothing_else(server, monkeypatch, tmp_path):
    entry = {"command": "absent", "args": ["${A}"], "env": {"U": "${user}"}, "inheritEnv": True}
    monkeypatch.setenv("A", "1")
    first = fingerprint(server(**entry), "ann")
    listed = fingerprint(server(**entry), "ann", ambient=False)
    bundled = fingerprint(server(bundled="dns"))
    monkeypatch.setenv("PATH", "/bin")
    monkeypatch.setenv("SHLVL", "9")
    assert fingerprint(server(**entry, timeout=5, exclude=["a"]), "ann") == first

    seen = {first, fingerprint(server(**entry), "bob")}
    monkeypatch.chdir(tmp_path)
    seen.add(fingerprint(server(**entry), "ann"))
    monkeypatch.setenv("GITHUB_TOKEN", "another account")
    seen.add(fingerprint(server(**entry), "ann"))
    assert fingerprint(server(**entry), "ann", ambient=False) == listed
    monkeypatch.setenv("A", "2")
    seen.add(fingerprint(server(**entry), "ann"))
    assert len(seen) == 5
    assert fingerprint(server(bundled="dns")) == bundled
