"""Each odd server, through the gateway and directly under both official SDKs."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.interop.odd_child import QUIRKS
from tests.interop.odd_servers import APPS, SERVERS, Plain, hosting
from tests.support.clients import LEGACY, MODERN, Failure, connect, text_of
from tests.support.gateway import Gateways
from tests.support.programs import TOOLS, need

HERE = Path(__file__).parent
CHILDREN = {
    f"Child{quirk}": {"command": sys.executable, "args": [str(HERE / "odd_child.py"), quirk]}
    for quirk in QUIRKS
}
NAMES = [*SERVERS, *CHILDREN]
MODES = {"python": ("legacy", "auto"), "typescript": ("legacy", "auto", "v1")}
# An SDK waits for ever on some of these servers. It is stopped when nothing has finished for this long.
SDK_SECONDS = 5


@pytest.fixture(scope="module")
def host():
    with hosting() as host:
        yield host


@pytest.fixture(scope="module")
def relayed(host, tmp_path_factory):
    """What three calls to each server give through one gateway."""

    async def outcomes_of(client, name):
        outcomes = []
        for _ in range(3):
            try:
                outcomes.append(text_of(await asyncio.wait_for(client.call(f"{name}__work"), 25)))
            except (Failure, TimeoutError) as failure:
                outcomes.append(repr(vars(failure)))
        return outcomes

    async def call_all(gateway):
        async with connect(gateway) as client:
            return await asyncio.gather(*(outcomes_of(client, name) for name in NAMES))

    folder = tmp_path_factory.mktemp("odd")
    servers = {name: host.entry("gateway", name) for name in SERVERS} | CHILDREN
    with Gateways(folder) as gateways:
        gateway = gateways.http(
            {"mcpServers": servers}, env={"HOME": str(folder), "TRUNKLINE_HOME": str(folder)}
        )
        outcomes = asyncio.run(call_all(gateway))
        assert "Traceback" not in gateway.log
    return dict(zip(NAMES, outcomes, strict=True))


@pytest.fixture(scope="module")
def direct(host):
    """For each server, what each SDK gets in each of its ways to shake hands."""

    def run(sdk, command):
        entries = {}
        for mode in MODES[sdk]:
            for name, odd in SERVERS.items():
                entry = host.entry(f"{sdk}-{mode}", name)
                entries[f"{name} {mode}"] = {**entry, "transport": odd.transport, "mode": mode}
        entries |= {f"{name} legacy": {**entry, "mode": "legacy"} for name, entry in CHILDREN.items()}
        done = subprocess.run(command, input=json.dumps(entries), capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return {f"{key} {sdk}": outcomes for key, outcomes in json.loads(done.stdout).items()}

    need("mcp-inspector")
    commands = {
        "python": [sys.executable, HERE / "python_sdk.py", str(SDK_SECONDS)],
        "typescript": [need("node"), HERE / "typescript_sdk.mjs", str(SDK_SECONDS), TOOLS],
    }
    with ThreadPoolExecutor() as threads:
        python, typescript = threads.map(run, commands, commands.values())
    found = python | typescript
    return {name: {key: found[key] for key in found if key.split()[0] == name} for name in NAMES}


def merits(name, outcomes):
    """Rate each call: 2 for a result, 1 for a failure in the server's own words, 0 for any other."""
    words = SERVERS.get(name, Plain).words
    return [2 if outcome == "done" else int(bool(words) and words in outcome) for outcome in outcomes]


def test_each_server_works_or_is_quoted_and_no_call_runs_twice(relayed, host, subtests):
    for name, outcomes in relayed.items():
        odd = host.copies.get(("gateway", name), Plain)
        with subtests.test(name):
            wanted = [2 if succeeds else int(bool(odd.words)) for succeeds in odd.succeeds]
            assert merits(name, outcomes) == wanted, outcomes
            assert getattr(odd, "runs", 0) <= 3


def test_trunkline_does_no_worse_than_the_better_sdk(relayed, direct, subtests):
    for name, outcomes in relayed.items():
        best = map(max, *(merits(name, each) for each in direct[name].values()))
        with subtests.test(name):
            assert all(map(int.__ge__, merits(name, outcomes), best)), (outcomes, direct[name])
    # The comparison means something only if the SDKs were really driven.
    assert all(outcomes == ["done"] * 3 for outcomes in direct["Plain"].values()), direct["Plain"]


@pytest.mark.anyio
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_legacy_server_that_checks_for_apps_shows_its_app_behind_http(gateways, host, revision):
    gateway = gateways.http({"mcpServers": {"odd": host.entry(revision, "ChecksForApps")}})
    capabilities = {"extensions": {APPS: {"mimeTypes": ["text/html;profile=mcp-app"]}}}
    async with connect(gateway, revision, capabilities=capabilities) as client:
        [tool] = (await client.request("tools/list"))["tools"]
        assert tool["_meta"]["ui"]["resourceUri"] == "ui://odd+view"
