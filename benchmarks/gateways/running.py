"""Starts a contender and connects to it."""

import asyncio
from dataclasses import dataclass
from time import perf_counter

from benchmarks.load.client import Client
from benchmarks.load.transports import Sse, Stdio, StreamableHttp, Transport

from .contenders import Contender
from .process import Process
from .stage import Stage, wait_for_port


@dataclass
class Running:
    stage: Stage
    process: Process
    client: Client
    url: str
    # Seconds from the launch until it listed every tool.
    start_up: float


async def connect(stage: Stage, transport: Transport) -> Client:
    client = Client(transport, stage.setup.client_era)
    stage.callback(transport.close)
    await client.open()
    return client


async def start(contender: Contender, stage: Stage, tools: int | None = None) -> Running:
    """Return once its list is complete, or has so many `tools`. It runs until the stage is closed."""
    setup = stage.setup
    process = stage.enter_context(Process(contender.command(stage), stage.home, setup.front == "stdio"))
    url = f"http://127.0.0.1:{stage.port}{contender.sse_path or '/mcp'}"
    if setup.front == "stdio":
        transport: Transport = Stdio(process.popen)
    else:
        wait_for_port(process, stage.port)
        if stage.accounts:
            stage.credential = await stage.accounts.sign_in_and_connect(f"http://127.0.0.1:{stage.port}")
        transport = (Sse if contender.sse_path else StreamableHttp)(url, stage.credential)
    # Search mode lists at least two tools of its own, and the benchmark's role may use only `echo`.
    tools = tools or (2 if setup.search or setup.code else 1 if setup.auth else setup.servers * setup.tools)
    async with asyncio.timeout(60):
        client = await connect(stage, transport)
        while len(await client.names("tools")) < tools:
            await asyncio.sleep(0.005)
    start_up = perf_counter() - process.started
    process.check_loopback()
    return Running(stage, process, client, url, start_up)
