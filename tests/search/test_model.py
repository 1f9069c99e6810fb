"""`searchModel`, as a folder and as a name on a stand-in for the hub."""

import asyncio
import hashlib
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler

import pytest

from benchmarks.search.model import MODEL
from tests.search.replies import by_meaning, ranked
from tests.support.clients import connect
from tests.support.handler import LoopbackServer
from tests.support.polling import eventually
from tests.support.programs import missing
from tests.support.scripted import entry

pytestmark = pytest.mark.anyio


class HubHandler(BaseHTTPRequestHandler):
    """Serves the model as `acme/small`. Downloads wait for the server's `open` event."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        start, _, rest = self.path.partition("/resolve/")
        path = MODEL / rest.partition("/")[2]
        exists = start == "/acme/small" and path.is_file()
        body = path.read_bytes() if exists else b""
        self.send_response(200 if exists else 404)
        self.send_header("X-Repo-Commit", 40 * "a")
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        if not exists:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return body

    def do_GET(self):
        self.server.open.wait()
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    if not MODEL.exists():
        missing("the sentence model (python -m benchmarks.search.model)")
    with LoopbackServer(HubHandler) as server:
        server.requests, server.open = [], threading.Event()
        server.env = {
            "HF_ENDPOINT": server.origin,
            "HF_HOME": str(tmp_path / "hub"),
            "TRUNKLINE_HOME": str(tmp_path / "home"),
        }
        yield server
        server.open.set()


def config(model):
    return {"discovery": "search", "searchModel": model, "mcpServers": {"a": entry()}}


async def test_a_model_is_fetched_once_while_keywords_answer_and_its_embeddings_are_kept(
    gateways, hub, tmp_path
):
    def kept():
        (path,) = tmp_path.rglob("embeddings.sqlite")
        with closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT rowid, key FROM vectors").fetchall()

    first = gateways.stdio(config("acme/small"), env=hub.env)
    async with connect(first) as client:
        assert await ranked(client, "nap") == ("keywords", [])
        hub.open.set()
        assert "a__sleep" in await by_meaning(client, "nap\ud800")
        assert len(await by_meaning(client, "\0" + "很长 " * 10_000)) == 10
        assert (await by_meaning(client, "a__crash"))[0] == "a__crash"
    first.wait_for_log("fetching onnx/model_quantized.onnx of acme/small")
    hub.requests.clear()
    before = kept()
    async with connect(gateways.stdio(config("acme/small"), env=hub.env)) as client:
        assert "a__sleep" in await by_meaning(client, "nap")
    assert hub.requests == []
    assert kept() == before != []


async def test_a_download_that_hangs_does_not_keep_the_gateway_from_ending(gateways, hub):
    gateway = gateways.stdio(config("acme/small"), env=hub.env)
    async with connect(gateway) as client:
        await client.list()
        await eventually(lambda: hub.requests)
        gateway.process.stdin.close()
        assert await asyncio.to_thread(gateway.process.wait, 20) == 0


@pytest.mark.parametrize("model", ["acme/absent", "./empty"])
async def test_a_model_that_cannot_load_leaves_keywords_and_a_remedy(gateways, hub, model):
    hub.open.set()
    gateway = gateways.stdio(config(model), env=hub.env)
    async with connect(gateway) as client:
        await client.list()
        gateway.wait_for_log("searchModel: cannot load .*needs tokenizer.json")
        ranking, names = await ranked(client, "echo")
    assert (ranking, names[0]) == ("keywords", "a__echo")
