import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import trunkline
from tests.support.polling import eventually
from tests.team.crew import Team
from trunkline.access.keys import read_keys
from trunkline.config.errors import ConfigError
from trunkline.core.http import HTTPError

pytestmark = pytest.mark.anyio


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


def header(key):
    return f"Bearer {key}".encode()


def test_a_key_is_printed_once_and_stored_as_a_hash(team):
    added = trunkline("key", "add", "ada", "--role", "dev", "--role", "ops", "--config", team.path)
    [key] = added.stdout.splitlines()
    assert team.authenticator().current(header(key)).admin

    listed = trunkline("key", "list", "--config", team.path)
    assert listed.stdout.splitlines()[1].split()[:2] == ["ada", "dev,ops"]
    assert key[4:] not in added.stderr + listed.stdout + team.keys_path.read_text()
    assert json.loads(team.keys_path.read_text())["version"] == 1
    assert os.name == "nt" or stat.S_IMODE(team.keys_path.stat().st_mode) == 0o600

    assert trunkline("key", "revoke", "ada", "--config", team.path).returncode == 0
    assert team.authenticator().current(header(key)) is None


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["add", "ada", "--role", "dve"], "Choose from dev, ops"),
        (["add", "ada\nroot", "--role", "dev"], "printable"),
        (["add", "", "--role", "dev"], "printable"),
        (["revoke", "nobody"], "key list"),
    ],
)
def test_a_mistake_changes_nothing(team, arguments, remedy):
    team.key("bob")
    before = team.keys_path.read_bytes()
    done = trunkline("key", *arguments, "--config", team.path)
    assert (done.returncode, done.stdout) == (2, "")
    assert remedy in done.stderr
    assert team.keys_path.read_bytes() == before


def test_keys_need_a_config_that_names_their_file():
    done = trunkline("key", "list")
    assert done.returncode == 2
    assert '"auth": {"keys"' in done.stderr


def test_changes_made_at_once_are_all_kept(team):
    for number in range(10):
        team.key(f"old-{number}")
    with ThreadPoolExecutor(8) as pool:
        changes = [
            pool.submit(change, f"{age}-{number}")
            for number in range(10)
            for change, age in ((team.key, "new"), (team.revoke, "old"))
        ]
    assert [change.exception() for change in changes] == [None] * 20
    assert sorted(key.user for key in read_keys(team.keys_path)) == [f"new-{number}" for number in range(10)]


async def test_a_new_key_works_at_once_and_revoking_ends_all_of_a_users_keys(team):
    gate = team.authenticator()
    bob, *adas = [header(team.key(user)) for user in ("bob", "ada", "ada")]
    assert [gate.current(key).name for key in (bob, *adas)] == ["bob", "ada", "ada"]
    team.revoke("ada")
    await eventually(lambda: gate.current(adas[0]) is None, 2)
    assert gate.current(adas[1]) is None
    assert gate.current(bob).name == "bob"


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: None,
        lambda good: b"",
        lambda good: good[:-20],
        lambda good: b"\xff" + good,
        lambda good: good.replace(b'"version": 1', b'"version": 2'),
        lambda good: good.replace(b'"ada"', b'""'),
    ],
    ids=["missing", "empty", "cut", "binary", "newer", "nameless"],
)
async def test_a_missing_or_damaged_file_lets_no_one_in_until_it_is_back(team, damage):
    key = header(team.key("ada"))
    gate, good = team.authenticator(), team.keys_path.read_bytes()
    assert gate.current(key)
    team.keys_path.unlink()
    if (bad := damage(good)) is not None:
        team.keys_path.write_bytes(bad)
        with pytest.raises(ConfigError, match=r"keys\.json"):
            team.key("bob")
        assert team.keys_path.read_bytes() == bad
    await eventually(lambda: gate.current(key) is None, 2)
    assert team.authenticator().current(key) is None

    # As Notepad saves it.
    team.keys_path.write_bytes(b"\xef\xbb\xbf" + good.replace(b"\n", b"\r\n"))
    assert gate.current(key).name == "ada"


async def test_only_the_key_itself_as_a_bearer_is_taken(team):
    key = team.key("ada")
    gate = team.authenticator()
    assert (await gate.authenticate(f"bearer  {key} ".encode(), "http://x")).name == "ada"
    [stored] = read_keys(team.keys_path)
    for wrong in (
        None,
        b"",
        b"Bearer",
        b"Bearer \xff",
        key.encode(),
        header(key[:-1]),
        header(stored.sha256),
    ):
        with pytest.raises(HTTPError) as denied:
            await gate.authenticate(wrong, "http://x")
        assert denied.value.status == 401
        assert denied.value.headers[0][1].startswith(b'Bearer realm="trunkline"')


def test_a_reload_changes_what_a_known_key_may_do(team):
    key = header(team.key("ada", "ops"))
    gate = team.authenticator()
    assert gate.current(key).admin
    team.change(roles={"dev": {"allow": ["*"]}})
    gate.reconfigure(team.config)
    assert not gate.current(key).admin
    assert not gate.current(key).rules.reaches("any")


def test_an_edited_key_file_is_read_in_utf_16_and_a_slip_is_named_by_line(team):
    team.key("zoë")
    text = team.keys_path.read_text("utf-8")
    team.keys_path.write_text(text, "utf-16")
    assert "zoë" in trunkline("key", "list", "--config", team.path).stdout
    team.keys_path.write_text('{"version": 1,\n\n"keys": [,]}')
    assert "line 3" in trunkline("key", "list", "--config", team.path).stderr
