"""Keys, the audit trail, `install` and `uninstall`, on a system that locks open files."""

import json
import subprocess
import sys
import threading

import pytest

from tests.install.stand_in import save, scripted, servers_in
from tests.support.clients import Failure, connect
from tests.support.gateway import DEADLINE, trunkline
from tests.support.polling import eventually
from tests.support.scripted import entry
from tests.team.crew import Team, bearer
from tests.windows.shims import batch_file, busy_shim
from trunkline.config.errors import ConfigError

pytestmark = pytest.mark.anyio


async def test_a_key_works_until_it_is_revoked(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry()})
    gateway = gateways.http(team.path)
    key = trunkline("key", "add", "ada", "--role", "dev", "--config", team.path).stdout.strip()

    async def is_refused():
        try:
            async with connect(gateway, headers=bearer(key)) as client:
                await client.report("a__echo")
        except Failure as failure:
            return failure.status == 401

    assert not await is_refused()
    assert trunkline("key", "revoke", "ada", "--config", team.path).returncode == 0
    await eventually(is_refused)


def test_a_key_is_revoked_once_a_reader_lets_go_of_the_file(tmp_path):
    team = Team(tmp_path)
    team.key("ada")
    with team.keys_path.open() as reader:
        threading.Timer(1, reader.close).start()
        team.revoke("ada")
    assert json.loads(team.keys_path.read_text())["keys"] == []


def test_a_reader_that_never_lets_go_is_named_as_the_cause(tmp_path):
    team = Team(tmp_path)
    team.key("ada")
    with team.keys_path.open(), pytest.raises(ConfigError, match="another program holds it open") as raised:
        team.revoke("ada")
    assert "owns" not in str(raised.value)
    assert "ada" in team.keys_path.read_text() and not list(tmp_path.glob("*.tmp"))


async def test_the_audit_file_can_be_renamed_and_deleted_while_it_is_written(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry()})
    headers = team.join("åsa")
    async with connect(gateways.http(team.path), headers=headers) as client:
        for tool, rotate in [
            ("a__echo", lambda: team.audit_path.rename(tmp_path / "audit.1")),
            ("a__count", team.audit_path.unlink),
            ("a__inspect", lambda: None),
        ]:
            await client.report(tool)
            await eventually(team.audit_path.exists)
            assert [(line["user"], line["name"]) for line in await team.audited(1)] == [("åsa", tool)]
            rotate()
    assert b"\r" not in (tmp_path / "audit.1").read_bytes()


@pytest.mark.parametrize("client", ["claude-desktop", "vscode", "codex"])
async def test_install_a_call_and_uninstall(client, tmp_path, home):
    shim = str(busy_shim(tmp_path / "my tools" / "serve.cmd"))
    path = save(client, {"a": scripted(client), "b": {"command": "cmd", "args": ["/c", shim, "a&b"]}})
    before = path.read_bytes()
    assert path.is_relative_to(home)

    done = trunkline("install", client, "--yes")
    assert done.returncode == 0, done.stdout + done.stderr
    [installed] = servers_in(client, path).values()
    async with connect([installed["command"], *installed["args"]]) as connection:
        assert await connection.report("a__echo", x=1) == {"x": 1}
        assert (await connection.report("b__report"))["args"] == ["a&b"]

    assert trunkline("uninstall", client, "--yes").returncode == 0
    assert path.read_bytes() == before


def test_a_suggested_command_can_be_pasted_into_cmd(tmp_path):
    path = tmp_path / "Ada's R&D" / "config.json"
    path.parent.mkdir()
    path.write_text(json.dumps({"mcpServers": {"lost": {"command": "no-such-program"}}}))
    suggested = trunkline("list", "--config", path).stderr.rpartition("For details: ")[2].strip()
    batch_file(tmp_path / "trunkline.cmd", f'@"{sys.executable}" -m trunkline %*')
    pasted = batch_file(tmp_path / "pasted.cmd", f"@{suggested}")
    done = subprocess.run([pasted], cwd=tmp_path, capture_output=True, timeout=DEADLINE)
    assert b"no-such-program was not found" in done.stdout, done


def test_text_outside_the_code_page_is_printed(gateways):
    path = gateways.write({"mcpServers": {"a": entry()}})
    done = trunkline("call", "a__echo", "text=é中😀", "--config", path, encoding="utf-8")
    assert json.loads(done.stdout) == {"text": "é中😀"}, done.stderr
    assert "é中😀" in trunkline("call", "é中😀", "--config", path, encoding="utf-8").stderr
