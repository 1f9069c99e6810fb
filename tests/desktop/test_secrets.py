"""`secret` and `${secret:NAME}`, against the system's real keychain."""

import os
import subprocess
import sys

import pytest

from tests.support.clients import connect, text_of
from tests.support.gateway import trunkline
from tests.support.keychain import BUS, UNLOCK
from tests.support.polling import eventually
from tests.support.programs import need
from tests.support.scripted import entry

pytestmark = pytest.mark.anyio


@pytest.fixture
def keychain(home, monkeypatch):
    """The variables that lead to a keychain: on Linux a new one, on a bus of its own."""
    monkeypatch.delenv(BUS, raising=False)
    if sys.platform == "win32":
        yield {}
        return
    words = [need("dbus-run-session"), "--", "sh", "-c", UNLOCK, need("gnome-keyring-daemon")]
    env = os.environ | {"XDG_RUNTIME_DIR": str(home)}
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    ) as session:
        yield {BUS: session.stdout.readline().strip()}


async def test_a_secret_reaches_its_server_and_so_does_a_new_one(keychain, gateways, home):
    def secret(*words, value=None):
        result = trunkline("secret", *words, env=keychain, input=value)
        assert result.returncode == 0, result.stderr
        return result.stdout

    async def token():
        result = await client.call("a__inspect", {"env": ["TOKEN"]})
        return text_of(result) if result.get("isError") else result["structuredContent"]["env"]["TOKEN"]

    secret("set", "trunkline-test", value="first-value\n")
    # As under Codex, the gateway does not get the address of the bus.
    gateway = gateways.stdio({"mcpServers": {"a": entry(env={"TOKEN": "${secret:trunkline-test}"})}})
    async with connect(gateway) as client:
        assert await token() == "first-value"
        secret("set", "trunkline-test", value="second-value")
        assert await token() == "second-value"
        await client.call("a__crash", {"stderr": "rejected second-value\n"})
        await eventually(lambda: "rejected ***" in trunkline("logs", "a").stdout)
    gateway.stop()
    assert secret("list") == "trunkline-test\n"
    assert not [
        path
        for path in (home / "trunkline").rglob("*.*")
        if path.is_file() and b"-value" in path.read_bytes()
    ]
    secret("remove", "trunkline-test")
    assert secret("list") == ""
    checked = trunkline("check", "--config", gateway.config_path, env=keychain)
    assert "trunkline secret set trunkline-test" in checked.stdout


def test_without_a_keychain_the_remedy_is_a_file():
    none = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
    result = trunkline("secret", "set", "a", input="value", env=none)
    assert result.returncode == 2
    assert "no keychain" in result.stderr
    assert "${file:" in result.stderr


LOCKED = """
import os, time
from keyring.backend import KeyringBackend

class Locked(KeyringBackend):
    priority = 1
    set_password = None

    def get_password(self, service, name):
        while not os.path.exists(__file__ + ".unlocked"):
            time.sleep(0.02)
        return "late-value"
"""


async def test_a_locked_keychain_fails_only_its_server_and_only_until_it_is_unlocked(gateways, tmp_path):
    (tmp_path / "locked.py").write_text(LOCKED)
    env = {"PYTHONPATH": str(tmp_path), "PYTHON_KEYRING_BACKEND": "locked.Locked"}
    gateway = gateways.stdio(
        {"mcpServers": {"a": entry(env={"TOKEN": "${secret:a}"}), "b": entry()}}, env=env
    )
    async with connect(gateway) as client:
        assert await client.report("b__echo", x=1) == {"x": 1}
        assert "Unlock it" in text_of(await client.call("a__echo"))
        (tmp_path / "locked.py.unlocked").touch()

        async def works():
            return "late-value" in str(await client.call("a__inspect", {"env": ["TOKEN"]}))

        await eventually(works)
