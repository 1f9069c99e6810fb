"""Scores search on files of labelled requests: `python -m benchmarks.search.public FILE…`.

A file is `{"tools": [{server, name, description, inputSchema}], "queries": [{query, expected}]}`, where
`expected` lists names as SERVER__TOOL. Its tools are served by a gateway in this process.
"""

import argparse
import asyncio
import json
import os
import subprocess
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.search import model
from benchmarks.search.servers import FOLDER
from trunkline import Gateway
from trunkline.core.call import Backend
from trunkline.core.listing import tool_listing


class ListedTools(Backend):
    """Lists definitions, and runs nothing."""

    def __init__(self, tools, config):
        super().__init__(config)
        self._listing = tool_listing(tools)

    def listing(self, caller):
        return self._listing

    async def request(self, call):
        raise NotImplementedError


async def trunkline_answers(labelled, sizes, **settings):
    servers = defaultdict(list)
    for tool in labelled["tools"]:
        servers[tool["server"]].append({key: value for key, value in tool.items() if key != "server"})
    backends = {name: partial(ListedTools, tools) for name, tools in servers.items()}
    gateway = Gateway({"discovery": "search", "maxNameLength": 128, **settings}, backends=backends)
    async with gateway, gateway.connect() as session, asyncio.timeout(900):
        ranking, answers = "meaning" if settings else "keywords", []
        for request in labelled["queries"]:
            search = partial(session.call_tool, "search_tools", {"query": request["query"]})
            while (result := await search())["_meta"]["trunkline/ranking"] != ranking:
                await asyncio.sleep(0.5)
            sizes.append(len(json.dumps(result, separators=(",", ":"), ensure_ascii=False).encode()))
            answers.append([tool["name"] for tool in json.loads(result["content"][0]["text"])["tools"]])
    return answers


def fastmcp_answers(path):
    script = Path(__file__).with_name("fastmcp_ranking.py")
    return json.loads(subprocess.check_output([FOLDER / "sdk2/bin/python", "-P", script, path]))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search.public", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    model.download()
    ranks, sizes = defaultdict(dict), []
    for path in (paths := parser.parse_args().files):
        labelled = json.loads(path.read_bytes())
        answers = {"FastMCP": fastmcp_answers(path)} if (FOLDER / "sdk2").exists() else {}
        for title, settings in {"Keywords": {}, "With the model": {"searchModel": str(model.MODEL)}}.items():
            answers[title] = asyncio.run(trunkline_answers(labelled, sizes, **settings))
        for title, found in answers.items():
            ranks[title][path] = [
                next((at for at, name in enumerate(names) if name in request["expected"]), 10)
                for names, request in zip(found, labelled["queries"], strict=True)
            ]
    print(f"| Ranking | {' | '.join(path.stem for path in paths)} | All, in ten | In five | First |")
    for title, by_file in ranks.items():
        every = [rank for each in by_file.values() for rank in each]
        columns = [*((each, 10) for each in by_file.values()), (every, 10), (every, 5), (every, 1)]
        shares = (f"{sum(rank < most for rank in each) / len(each):.1%}" for each, most in columns)
        print(f"| {title} | {' | '.join(shares)} |")
    print(f"A reply is {median(sizes):,.0f} bytes at the median, and {max(sizes):,} at most.")


with tempfile.TemporaryDirectory() as home:
    os.environ.setdefault("TRUNKLINE_HOME", home)
    main()
