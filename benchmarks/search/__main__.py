"""Measures search mode through a real gateway: its list's size, and how often it finds the right tool."""

import argparse
import asyncio
import json
import sys
import tempfile
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path

from mcp import Client, StdioServerParameters, stdio_client

from benchmarks.search import model
from benchmarks.search.servers import FOLDER, PATH, SERVERS, install

# In a network namespace of their own the servers can reach nothing, whatever they try.
ISOLATED = ["--map-root-user", "--net", sys.executable, "-m", "trunkline"]
SETS = ("tuning", "held_out")


def read_requests(name):
    """Return each request with the tools that would do it."""
    lines = Path(__file__).with_name(f"{name}.txt").read_text(encoding="utf-8").splitlines()
    pairs = (line.split(" | ") for line in lines if not line.startswith("#"))
    return {request: set(tools.split()) for request, tools in pairs}


@asynccontextmanager
async def gateway(home, **settings):
    # Lazy, so that only the first gateway starts the servers. The labels use unshortened names.
    config = {"mcpServers": SERVERS, "defaults": {"lazy": True}, "maxNameLength": 64, **settings}
    Path(home, "config.json").write_text(json.dumps(config))
    env = {"PATH": PATH, "HOME": home, "TRUNKLINE_HOME": home}
    command = StdioServerParameters(command="unshare", args=[*ISOLATED, "serve"], env=env, cwd=home)
    with open(FOLDER / "gateway.log", "a") as log:
        async with Client(stdio_client(command, errlog=log), cache=None) as client:
            yield client


async def list_tools(client):
    return [tool.model_dump(by_alias=True, exclude_none=True) for tool in (await client.list_tools()).tools]


async def full_list(client):
    for _ in range(180):
        tools = await list_tools(client)
        missing = SERVERS.keys() - {tool["name"].partition("__")[0] for tool in tools}
        if not missing:
            return tools
        await asyncio.sleep(1)
    raise RuntimeError(f"{sorted(missing)} listed no tools; see {FOLDER / 'gateway.log'}")


async def top_ten(client, request, ranking):
    async with asyncio.timeout(600):
        while True:
            result = await client.call_tool("search_tools", {"query": request})
            if result.meta["trunkline/ranking"] == ranking:
                return [tool["name"] for tool in json.loads(result.content[0].text)["tools"]]
            await asyncio.sleep(0.5)


async def score(client, requests, ranking, show_misses):
    hits = dict.fromkeys((10, 5, 1), 0)
    for request, right in requests.items():
        found = await top_ten(client, request, ranking)
        for most in hits:
            hits[most] += not right.isdisjoint(found[:most])
        if show_misses and right.isdisjoint(found):
            print(f"missed {request!r}: {' '.join(found)}", file=sys.stderr)
    return " | ".join(f"{count / len(requests):.0%}" for count in hits.values())


async def measure(home, rankings, show_misses):
    async with gateway(home) as client:
        tools = await full_list(client)
    requests = {name: read_requests(name) for name in SETS}
    labels = {tool for labelled in requests.values() for right in labelled.values() for tool in right}
    if unknown := labels - {tool["name"] for tool in tools}:
        sys.exit(f"No server lists these labelled tools: {sorted(unknown)}")

    # One model wrote both sets, so its requests for the same tool can be much alike.
    tuned_for = set().union(*requests["tuning"].values())
    requests["held_out, for other tools than tuning"] = {
        request: right for request, right in requests["held_out"].items() if right.isdisjoint(tuned_for)
    }

    print("| Ranking | Requests | In ten | In five | First |\n|---|---|---|---|---|")
    for ranking, settings in rankings.items():
        async with gateway(home, discovery="search", **settings) as client:
            short_list = await list_tools(client)
            for name in requests:
                figures = await score(client, requests[name], ranking, show_misses and name == "tuning")
                print(f"| {ranking} | {name} ({len(requests[name])}) | {figures} |")
    full, short = (len(json.dumps(listed, separators=(",", ":"))) for listed in (tools, short_list))
    print(f"\n{len(tools)} tools of {len(SERVERS)} servers list in {full:,} bytes.")
    print(f"Search mode lists in {short:,} bytes, {short / full:.2%} of that.")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--misses", action="store_true", help="show the tuning requests that were missed")
    options = parser.parse_args()
    install()
    rankings = {"keywords": {}}
    if find_spec("onnxruntime"):
        model.download()
        rankings["meaning"] = {"searchModel": str(model.MODEL)}
    else:
        print("The model is not measured, since the `search` extra is not installed.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as home:
        asyncio.run(measure(home, rankings, options.misses))


main()
