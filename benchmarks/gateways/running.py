"""Starts a contender and connects to it."""

import asyncio
import json
from dataclasses import dataclass
from time import perf_counter

from benchmarks.load.client import Client
from benchmarks.load.transports import Failure, Sse, Stdio, StreamableHttp, Transport

from .contenders import Contender
from .process import Process
from .setup import Setup
from .stage import Stage, wait_for_port


@dataclass
class Running:
    """A contender that has listed its tools. Further windows and users come after the first."""

    stage: Stage
    processes: list[Process]
    clients: list[Client]
    url: str
    # Seconds from the launch until it listed every tool.
    start_up: float

    def cpu(self) -> dict[int, float]:
        return {pid: used for process in self.processes for pid, used in process.cpu().items()}

    def megabytes(self, field: str) -> float:
        return sum(process.megabytes(field) for process in self.processes)

    def servers(self) -> int:
        """Count the test servers that it has started."""
        return sum(len(process.family()[1]) for process in self.processes)


async def connect(stage: Stage, transport: Transport) -> Client:
    setup = stage.setup
    # A program that embeds a gateway needs no handshake.
    client = Client(transport, "modern" if setup.front == "python" else setup.client_era)
    stage.callback(transport.close)
    await client.open(confirms="confirm" in setup.guards)
    return client


def _tools_listed(setup: Setup) -> int:
    # Search mode lists at least two tools of its own, and the benchmark's role may use only `echo`.
    if setup.search or setup.code:
        return 2
    return 1 if setup.auth or setup.function else setup.servers * setup.tools


async def start(contender: Contender, stage: Stage, tools: int | None = None) -> Running:
    """Return once its list is complete, or has so many `tools`. It runs until the stage is closed."""
    setup, command = stage.setup, contender.command(stage)
    piped = setup.front != "http"
    base_url = f"http://127.0.0.1:{stage.port}"
    running = Running(stage, [], [], base_url + (contender.sse_path or "/mcp"), 0)
    for _ in range(setup.clients):
        if piped or not running.processes:
            process = stage.enter_context(Process(command, stage.home, piped, stage.variables))
            running.processes.append(process)
        if piped:
            transport: Transport = Stdio(process.popen)
        else:
            if not running.clients:
                wait_for_port(process, stage.port)
            if stage.accounts:
                stage.credential = await stage.accounts.new_user(base_url)
            transport = (Sse if contender.sse_path else StreamableHttp)(running.url, stage.credential)
        async with asyncio.timeout(60):
            client = await connect(stage, transport)
            while len(await client.names("tools")) < (tools or _tools_listed(setup)):
                await asyncio.sleep(0.005)
        running.clients.append(client)
        # That of the last window, or of the first user.
        if piped or not running.start_up:
            running.start_up = perf_counter() - process.started
        process.check_loopback()
    for holder in stage.home.glob("trunkline/run/singleton.*.json"):
        process.adopt(json.loads(holder.read_bytes())["pid"])
    if setup.singleton and running.servers() != 1:
        raise Failure(f"{running.servers()} copies of a singleton run")
    return running
