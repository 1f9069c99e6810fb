"""A gateway without disk space or file descriptors."""

import asyncio
import json
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import httpx
import psutil

from benchmarks.load.client import Client
from benchmarks.load.transports import Failure, StreamableHttp

from .callers import call, connect
from .stage import HEALTHY, Stage, until


@contextmanager
def _limited(stage: Stage, front: str, resource: int, limit: int) -> Iterator[None]:
    process = psutil.Process(stage.gateways[front].popen.pid)
    before = process.rlimit(resource)
    process.rlimit(resource, (limit, before[1]))
    try:
        yield
    finally:
        process.rlimit(resource, before)


async def _await_readiness(stage: Stage, client: Client, status: int) -> None:
    try:
        async with asyncio.timeout(60), httpx.AsyncClient(timeout=None, trust_env=False) as http:
            while (await http.get(stage.url.replace("/mcp", "/readyz"))).status_code != status:
                await call(client, "remote")
                await asyncio.sleep(0.1)
    except TimeoutError:
        raise Failure(f"/readyz never answered {status}") from None


async def fill_audit_disk(stage: Stage) -> int:
    """A limit on file size acts as a full disk does. The other gateway goes on writing to the same file."""
    transport = StreamableHttp(stage.url)
    client = await connect(transport, "modern")
    # The log is a file too, and must stay under the limit.
    while (size := stage.audit.stat().st_size) < len(stage.log()) + 50_000:
        await call(client, "remote")
    with _limited(stage, "http", psutil.RLIMIT_FSIZE, size + 1000):
        await _await_readiness(stage, client, 503)
    await _await_readiness(stage, client, 200)
    transport.close()
    return 1


def check_audit(stage: Stage, made: Counter[str]) -> None:
    """Every line is whole, and there is one for each call that was made to these servers."""
    lines: Counter[str] = Counter()
    with stage.audit.open("rb") as file:

        def is_complete() -> bool:
            for line in file:
                if not line.endswith(b"\n"):
                    file.seek(-len(line), 1)
                    break
                try:
                    lines[json.loads(line).get("server")] += 1
                except ValueError:
                    raise Failure(f"a torn audit line: {line[:200]!r}") from None
            return all(lines[server] >= count for server, count in made.items())

        until(is_complete, "every call is in the audit file")
    if any(lines[server] != count for server, count in made.items()):
        raise Failure(f"the audit file has {lines} for {made}")


async def run_out_of_descriptors(stage: Stage) -> None:
    """Connections take all descriptors and a server has to start, while a client that is in goes on."""
    transport = StreamableHttp(stage.url)
    client = await connect(transport, "legacy")
    process = psutil.Process(stage.gateways["http"].popen.pid)
    before, address = process.num_fds(), urlsplit(stage.url)
    with _limited(stage, "http", psutil.RLIMIT_NOFILE, before + 20), ExitStack() as crowd:
        deadline = asyncio.get_running_loop().time() + 60
        while "New connections are turned away" not in stage.log():
            if asyncio.get_running_loop().time() > deadline:
                raise Failure("the gateway never said that it had run out of descriptors")
            for _ in range(10):
                crowd.enter_context(socket.create_connection((address.hostname, address.port)))
            await call(client, "legacy")
            await asyncio.sleep(0.1)
        for child in stage.children("http", "killed"):
            child.kill()
        stage.save()
        for _ in range(20):
            await call(client, "legacy")
            await call(client, "killed")
            await asyncio.sleep(0.05)
    await stage.reload()
    for server in HEALTHY:
        await call(client, server)
    transport.close()
    await asyncio.to_thread(until, lambda: process.num_fds() <= before + 10, "its descriptors are back")
