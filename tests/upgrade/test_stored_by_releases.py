"""What each release stored still opens, and still means the same."""

import json
import subprocess
import time

import pytest
from mcp.server.auth.provider import RefreshToken
from mcp.shared.auth import OAuthClientInformationFull

from tests.support.clients import LEGACY, Client, Failure, connect, text_of
from tests.support.clients_transports import Http
from tests.support.gateway import DEADLINE, trunkline
from tests.support.identity import Identity
from tests.support.polling import eventually
from tests.support.redis import RedisServer
from tests.upgrade.recording import FILES, PORT, STORED, digest_of, done, give_fixed_token, places, unpacked

pytestmark = pytest.mark.anyio


@pytest.fixture(params=sorted(STORED.glob("*.json")), ids=lambda path: path.stem)
def stored(request, home):
    """A release's recording, with its files put back in the home folder."""
    text = request.param.read_text()
    for name, place in places(home).items():
        text = text.replace(name, place)
    recording = json.loads(text)
    for name, content in recording["files"].items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(unpacked(content))
    record = home / "trunkline/installs/cursor.json"
    record.write_text(record.read_text().replace("@DIGEST@", digest_of(home / ".cursor/mcp.json")))
    return recording


@pytest.fixture
def redis(tmp_path, monkeypatch):
    with RedisServer(tmp_path) as server, server.client() as client:
        monkeypatch.setenv("REDIS_URL", server.url)
        yield client


def put_back(keys, redis):
    redis.flushdb()
    now = str(time.time_ns() // 1000)
    for key, value in keys.items():
        if isinstance(value, str):
            redis.set(key, value.encode("latin-1"), ex=3600)
            continue
        # A cache entry would have expired since.
        fields = {name: now if name in ("stored", "asked") else each for name, each in value.items()}
        redis.hset(key, mapping={name: each.encode("latin-1") for name, each in fields.items()})


def test_an_installed_entry_starts_and_uninstalls_to_the_same_bytes(stored, home):
    file = home / ".cursor/mcp.json"
    entry = json.loads(file.read_text())["mcpServers"]["trunkline"]
    hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    requests = [("initialize", hello), ("tools/call", {"name": "hi__hello", "arguments": {"name": "Ada"}})]
    lines = [
        json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": p}) for method, p in requests
    ]
    served = subprocess.run(
        [entry["command"], *entry["args"]],
        input="\n".join([*lines, ""]),
        env={"HOME": str(home), **entry["env"]},
        capture_output=True,
        text=True,
        timeout=2 * DEADLINE,
    )
    assert "Hello, Ada" in served.stdout, served.stderr
    done("uninstall", "cursor", "--yes")
    assert file.read_text() == json.dumps(FILES[".cursor/mcp.json"], indent=1)


async def test_a_teams_config_key_session_rate_and_audit_trail_go_on(stored, redis, home, gateways):
    put_back(stored["redis"], redis)
    assert "ada" in done("key", "list", "--config", home / "team.json")
    gateway = gateways.http(home / "team.json")
    headers = {"Authorization": f"Bearer {stored['key']}", "Mcp-Session-Id": stored["session"]}
    ada = Client(Http(gateway.url, headers), LEGACY)
    ada.transport.start(ada._receive)
    try:
        assert sorted(await ada.names()) == ["hello__add_numbers", "hello__greet"]
        assert "Hello, Ada" in text_of(await ada.call("hello__greet", {"name": "Ada"}))
        # The release counted the first of her two calls a day.
        with pytest.raises(Failure, match="rate"):
            await ada.call("hello__greet", {"name": "Ada"})
    finally:
        await ada.close()
    gateway.stop()
    trail = (home / "audit.jsonl").read_text()
    assert trail.startswith(stored["files"]["audit.jsonl"])
    old, new = map(json.loads, trail.splitlines()[:2])
    assert new | {"time": old["time"], "ms": old["ms"]} == new | old
    assert old.keys() <= new.keys()


# One test, since only one at a time can have the server's port.
async def test_a_snapshot_a_cache_entry_and_a_login_go_on(stored, redis, home, gateways):
    # While the server is down, only what was stored can answer.
    assert "keyed__whoami" in done("list", "--config", home / "own.json")
    with Identity(port=PORT) as identity:
        give_fixed_token(identity, "carol")
        async with connect(gateways.http(home / "cached.json")) as client:
            # A gateway empties the cache of a Redis that has just started, so the keys come afterwards.
            assert text_of(await client.call("keyed__whoami")) == "carol"
            await eventually(lambda: redis.keys("trunkline:1:keyed:*"))
            put_back(stored["redis"], redis)
            assert text_of(await client.call("keyed__whoami")) == "bob"
        identity.clients |= {id: OAuthClientInformationFull(**each) for id, each in stored["clients"].items()}
        identity.refresh_tokens |= {id: RefreshToken(**each) for id, each in stored["refresh_tokens"].items()}
        # If the list has tried to renew the token, the next try comes after a pause.
        call = ("call", "docs__whoami", "--config", home / "own.json")
        await eventually(lambda: trunkline(*call).stdout == "alice\n", 90)
    assert identity.refreshes == 1
