"""Help, the version, and command lines with a mistake."""

import re
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.gateway import trunkline

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"


def test_the_version_is_the_packages():
    assert trunkline("--version").stdout == f"trunkline {version('trunkline')}\n"


def test_every_command_has_help_and_the_manual_names_all_that_it_shows():
    page, waiting, seen = PAGE.read_text("utf-8"), [()], []
    for words in waiting:
        ended = trunkline(*words, "--help", env={"COLUMNS": "200"})
        assert ended.returncode == 0
        assert " ".join(["trunkline", *words]) in page
        for option in set(re.findall(r"^  (--[a-z-]+)", ended.stdout, re.M)):
            assert option in page
        waiting += [(*words, word) for word in re.findall(r"^    ([a-z]+) ", ended.stdout, re.M)]
        seen.append(" ".join(words))
    assert {"serve", "check", "key add", "cache clear"} <= set(seen)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ([], "required: COMMAND"),
        (["backend"], "required: NAME\n"),
        (["backend", "helo"], "choose from"),
        (["backend", "workspace", "--root", ".", "--timeout", "nan"], "not a number above 0"),
        (["backend", "dns", "--provider", "hackertarget", "--api-url", "127.0.0.1"], "not a web address"),
        (["serve", "--http", "99999"], "no port from 0 to 65535"),
        (["list", "extra"], "unrecognized arguments: extra"),
        (["call", "a__echo", "--jsn"], "unrecognized arguments: --jsn"),
        (["call", "a__echo", "Alice"], "Write KEY=VALUE"),
        (["call", "a__echo", "=1"], "Write KEY=VALUE"),
        (["call", "a__echo", "x=1", "x=2"], "x is given twice"),
        (["call", "a__echo", "x=\udcff"], "not valid UTF-8"),
        (["check", "--config", "absent.json"], "absent.json: no such file"),
    ],
)
def test_a_mistake_is_explained(words, told):
    ended = trunkline(*words, input="")
    assert (ended.returncode, ended.stdout) == (2, "")
    assert told in ended.stderr and "Traceback" not in ended.stderr


@pytest.mark.parametrize("words", [["list"], ["call", "a__echo"], ["check"], ["serve"], ["login", "a"]])
def test_a_config_error_names_the_file_the_key_and_the_remedy(run, words):
    ended = run(*words, servers={"a": {"command": "x", "exlude": []}}, status=2)
    assert re.fullmatch(r'trunkline: \S+\.json: mcpServers\.a\.exlude: .* Write "exclude".*\n', ended.stderr)
