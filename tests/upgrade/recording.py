"""Has a release store one of everything, and keeps that in stored/VERSION.json.

    TRUNKLINE_UNDER_TEST=RELEASE/.venv/bin/python python -m tests.upgrade.recording

A recording is made once and never edited. Its keys and tokens were only ever good for the tests' own servers.
"""

import asyncio
import base64
import hashlib
import json
import os
import tempfile
import zlib
from pathlib import Path

from mcp.server.auth.provider import AccessToken

from tests.support.clients import connect, text_of
from tests.support.gateway import TRUNKLINE, Gateways, trunkline
from tests.support.identity import BROWSER, Identity
from tests.support.redis import RedisServer

STORED = Path(__file__).with_name("stored")
# A login, a snapshot and a cache entry each belong to a URL. This port is below those that systems hand out.
PORT = 28457
DOCS = {"url": f"http://127.0.0.1:{PORT}/mcp"}
# What is kept under a login holds only for that very file, and so cannot be carried to another machine.
KEYED = DOCS | {"headers": {"Authorization": "Bearer fixed-token"}}
FILES = {
    "own.json": {"mcpServers": {"docs": DOCS, "keyed": KEYED | {"lazy": True}}},
    "cached.json": {"mcpServers": {"keyed": KEYED | {"cache": {"whoami": 3600}}}, "redis": "${REDIS_URL}"},
    "team.json": {
        "mcpServers": {"hello": {"bundled": "hello", "exclude": ["echo"], "rename": {"hello": "greet"}}},
        "auth": {"keys": "keys.json"},
        "roles": {"dev": {"allow": ["hello__*"], "deny": ["hello__get_time"], "rate": "2/day"}},
        "audit": "audit.jsonl",
        "redis": "${REDIS_URL}",
    },
    ".cursor/mcp.json": {"mcpServers": {"hi": {"command": "trunkline", "args": ["backend", "hello"]}}},
}


def places(home):
    """What differs between machines, by the name that stands for it in a recording."""
    return {"@PYTHON@": TRUNKLINE[0], "@BIN@": os.path.dirname(TRUNKLINE[0]), "@HOME@": str(home)}


def digest_of(path):
    """An install record holds this of the client's file, which has those places in it."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def done(*words, **options):
    ended = trunkline(*words, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def give_fixed_token(identity, person):
    identity.access_tokens["fixed-token"] = AccessToken(
        token="fixed-token", client_id="fixed", scopes=[], resource=identity.url, subject=person
    )


async def use_everything(home, gateways):
    for name, content in FILES.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(json.dumps(content, indent=1))
    done("install", "cursor", "--yes")
    done("login", "docs", "--config", home / "own.json", env={"BROWSER": BROWSER})
    done("check", "--config", home / "own.json")
    async with connect(gateways.http(home / "cached.json")) as client:
        assert text_of(await client.call("keyed__whoami")) == "bob"
    key = done("key", "add", "ada", "--role", "dev", "--config", home / "team.json").strip()
    async with connect(gateways.http(home / "team.json"), headers={"Authorization": f"Bearer {key}"}) as ada:
        await ada.call("hello__greet", {"name": "Ada"})
        # The client then cannot end the session.
        return {"key": key, "session": ada.transport.headers.pop("Mcp-Session-Id")}


def keys_in(redis):
    """Strings and hashes, with each byte as one character."""

    def value(key):
        if redis.type(key) == b"string":
            return redis.get(key).decode("latin-1")
        return {name.decode(): each.decode("latin-1") for name, each in redis.hgetall(key).items()}

    return {key.decode(): value(key) for key in sorted(redis.keys())}


def packed(path):
    if path.suffix == ".sqlite3":
        return {"zlib": base64.b64encode(zlib.compress(path.read_bytes())).decode()}
    return path.read_text()


def unpacked(content):
    return (
        content.encode() if isinstance(content, str) else zlib.decompress(base64.b64decode(content["zlib"]))
    )


def record(folder):
    home = folder / "home"
    home.mkdir()
    with RedisServer(folder) as redis, Identity(port=PORT) as identity:
        os.environ.update(HOME=str(home), TRUNKLINE_HOME=str(home / "trunkline"), REDIS_URL=redis.url)
        give_fixed_token(identity, "bob")
        with Gateways(folder) as gateways:
            recording = asyncio.run(use_everything(home, gateways))
        recording["redis"] = keys_in(redis.client())
    for kind in ("clients", "refresh_tokens"):
        recording[kind] = {id: each.model_dump(mode="json") for id, each in getattr(identity, kind).items()}
    files = sorted(path for path in home.rglob("*") if path.is_file())
    recording["files"] = {path.relative_to(home).as_posix(): packed(path) for path in files}
    text = json.dumps(recording, indent=1)
    for name, place in (places(home) | {"@DIGEST@": digest_of(home / ".cursor/mcp.json")}).items():
        text = text.replace(place, name)
    STORED.mkdir(exist_ok=True)
    (STORED / f"{done('--version').split()[-1]}.json").write_text(text + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
