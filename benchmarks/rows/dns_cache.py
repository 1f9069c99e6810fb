"""What the cache saves the bundled DNS server, when a few names are popular and most are rare."""

import asyncio
import random
from dataclasses import replace
from statistics import median
from time import perf_counter

import dns.message
import dns.rrset
from msgspec import json

from benchmarks.gateways.contenders import OURS, PLAIN
from benchmarks.gateways.process import TRUNKLINE
from benchmarks.gateways.running import start
from benchmarks.gateways.setup import Setup
from benchmarks.gateways.stage import Stage
from benchmarks.load.rounds import run_calls
from benchmarks.load.transports import Failure
from benchmarks.load.workloads import call_tool

from .figures import FAILURES, Effort, Figures, Result

NAME = "dns"
DOMAINS = 1000
CALLERS = 8


def _address(number: int) -> str:
    return f"10.0.{number // 256}.{number % 256}"


class NameServer(asyncio.DatagramProtocol):
    """Gives `N.example.com` an address made of N, for five minutes."""

    queries = 0

    def connection_made(self, transport: asyncio.DatagramTransport) -> None:
        self._transport = transport

    def datagram_received(self, data: bytes, sender: tuple[str, int]) -> None:
        self.queries += 1
        query = dns.message.from_wire(data)
        name = query.question[0].name
        reply = dns.message.make_response(query)
        reply.answer.append(dns.rrset.from_text(name, 300, "IN", "A", _address(int(name.labels[0]))))
        self._transport.sendto(reply.to_wire(), sender)


async def _look_up(stage: Stage, numbers: list[int]) -> Figures:
    loop = asyncio.get_running_loop()
    socket, name_server = await loop.create_datagram_endpoint(NameServer, ("127.0.0.1", 0))
    stage.callback(socket.close)
    server = {"bundled": "dns", "args": ["--resolver", f"127.0.0.1:{socket.get_extra_info('sockname')[1]}"]}
    if not stage.setup.cache:
        server["cache"] = {}
    config = stage.write("config.json", {"mcpServers": {"dns": server}})
    command = [*TRUNKLINE, "serve", "--config", config, "--http", str(stage.port)]
    client = (await start(replace(OURS, command=lambda _: command), stage, tools=1)).clients[0]
    remaining = iter(numbers)

    async def step() -> None:
        number = next(remaining)
        result = await call_tool(
            client, "dns__dns_lookup", {"domain": f"{number}.example.com", "types": ["A"]}
        )
        if _address(number) not in json.decode(result.content[0].text).split():
            raise Failure(f"{number}.example.com got another address")

    started = perf_counter()
    latencies = sorted(await run_calls(step, CALLERS, len(numbers)))
    rate = len(latencies) / (perf_counter() - started)
    return Figures(
        median(latencies), rate, latencies[len(latencies) * 99 // 100], queries=name_server.queries
    )


async def measure(effort: Effort) -> Result:
    # Zipf's law: the name of rank N is asked for 1/N as often as the first.
    weights = [1 / rank for rank in range(1, DOMAINS + 1)]
    numbers = random.Random(1).choices(range(DOMAINS), weights, k=1000 * effort.rounds)
    result = Result(NAME, f"{len(numbers):,} lookups of {len(set(numbers))} different names", CALLERS)
    for name, setup in {PLAIN.name: Setup(), OURS.name: Setup(cache="memory")}.items():
        try:
            with Stage(setup) as stage:
                result.figures[name] = await _look_up(stage, numbers)
        except FAILURES as error:
            result.fail(name, error)
    return result
