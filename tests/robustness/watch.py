"""Ways to see what a gateway and its servers are doing."""

import asyncio
import json
import re
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.clients import text_of
from tests.support.polling import eventually
from trunkline.config.places import state_dir


async def logged(gateway, pattern):
    return await asyncio.to_thread(gateway.wait_for_log, pattern, 30)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants(gateway, word):
    """The ids of the running processes under a gateway that have this word in their command line."""
    found = []
    for each in psutil.Process(gateway.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [each.pid] * (word in each.cmdline())
    return found


async def ended(*pids):
    await eventually(lambda: not any(map(is_running, pids)))


def peak_megabytes(gateway):
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def records(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def starts(path):
    """The ids of the processes that a scripted server's record shows."""
    return [line["pid"] for line in records(path) if line["message"] is None]


def calls(path, tool):
    messages = [line["message"] or {} for line in records(path)]
    return [
        each for each in messages if each.get("method") == "tools/call" and each["params"]["name"] == tool
    ]


async def value(client, name, /, **arguments):
    return (await client.report(name, **arguments))["value"]


async def pid_of(client, server):
    return (await client.report(f"{server}__inspect"))["pid"]


async def failure(client, name, /, **arguments):
    """Call a tool that must fail, and return what the model is told."""
    result = await client.call(name, arguments)
    assert result.get("isError"), result
    return text_of(result)


async def works(client, name):
    return not (await client.call(name)).get("isError")


async def until_listed(client, name, listed=True):
    async def is_as_wanted():
        return (name in await client.names()) == listed

    await eventually(is_as_wanted, 60)


async def snapshots_saved(count=1):
    """A gateway that is stopped before it has read every list of a server keeps none of them."""

    def saved():
        return [json.loads(file.read_bytes())["listing"] for file in state_dir().glob("*snapshots/*.json")]

    await eventually(lambda: sum(map(bool, saved())) >= count)


def config(limits=None, **servers):
    return {"mcpServers": servers, "limits": limits or {}}
