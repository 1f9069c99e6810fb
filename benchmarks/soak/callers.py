"""Clients that check every reply."""

import asyncio
import itertools
import random
import zlib
from collections import Counter

from msgspec import Struct, json

from benchmarks.load.client import Client
from benchmarks.load.transports import Failure, StreamableHttp, Transport

from .stage import HEALTHY, VICTIMS

# These two are started once, so their serial numbers show how many calls they ran.
COUNTED = ("legacy", "modern")
_MIX = [*COUNTED * 6, *HEALTHY, *VICTIMS]
_MISSING_AFTER = 60


class Block(Struct):
    text: str


class Result(Struct, rename="camel"):
    content: list[Block]
    is_error: bool = False


_results = json.Decoder(Result)
_tokens = itertools.count()


async def connect(transport: Transport, era: str) -> Client:
    client = Client(transport, era)
    await client.open()
    return client


async def call(client: Client, server: str, padding: str = "", progress: bool = False) -> int | None:
    """Return the reply's serial number, or None if a victim failed as it should. Raises `Failure`."""
    token = f"t{next(_tokens)}"
    params = {"name": f"{server}__echo", "arguments": {"token": token, "padding": padding}}
    try:
        async with asyncio.timeout(_MISSING_AFTER):
            result = _results.decode(await client.request("tools/call", params, progress))
    except TimeoutError:
        raise Failure(f"no reply from {server}") from None
    text = result.content[0].text
    if result.is_error and server in VICTIMS and f'"{server}"' in text:
        return None
    said, _, serial = text.partition(" #")
    if result.is_error or said != f"{token} {zlib.crc32(padding.encode())}":
        raise Failure(f"{server} answered {token} with: {text}")
    return int(serial)


class Load:
    def __init__(self, calls: int, chance: random.Random) -> None:
        self.calls = calls
        self.begun = self.done = 0
        self.failed: Counter[str] = Counter()
        self.answered: Counter[str] = Counter()
        self._chance = chance
        self.made: Counter[tuple[str, str]] = Counter()
        self._waiting: Counter[str] = Counter()

    async def work(self, front: str, client: Client) -> None:
        while self.begun < self.calls:
            server = self._chance.choice(_MIX)
            # Were all callers to pile up at a frozen server, the others would be left in peace.
            if server in VICTIMS and self._waiting[server] >= 4:
                continue
            self.begun += 1
            self._waiting[server] += 1
            self.made[front, server] += 1
            padding = "é" * self._chance.randrange(200_000) if self._chance.random() < 0.002 else ""
            progress = server in COUNTED and self._chance.random() < 0.05
            serial = await call(client, server, padding, progress)
            (self.failed if serial is None else self.answered)[server] += 1
            self._waiting[server] -= 1
            self.done += 1

    async def check_counts(self, front: str, client: Client) -> None:
        for server in COUNTED:
            ran, made = await call(client, server), self.made[front, server] + 1
            if ran != made:
                raise Failure(f"{server} ran {ran} calls behind the {front} front, but {made} were made")


async def abandon_session(url: str, server: str | None) -> None:
    transport = StreamableHttp(url)
    try:
        client = await connect(transport, "legacy")
        if server:
            await call(client, server)
    finally:
        transport.close()
