"""`python -m benchmarks.load.neighbour URL BYTES`: fetches large results from the second server.

It is a process of its own, so that reading them does not delay the caller that is being timed.
"""

import sys

import uvloop

from .client import Client
from .transports import StreamableHttp
from .workloads import Calls


async def fetch_forever(url: str, size: str) -> None:
    client = Client(StreamableHttp(url), "legacy")
    await client.open()
    step = await Calls(records=int(size), server=1)(client, False)
    await step()
    print("running", flush=True)
    while True:
        await step()


uvloop.run(fetch_forever(*sys.argv[1:]))
