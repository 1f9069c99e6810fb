"""A signal, a full disk or a closed stream loses no work and tears no record."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import httpx
import psutil
import pytest

from tests.robustness.raw_http import HELLO
from tests.robustness.watch import config, logged, records
from tests.support import naive_server
from tests.support.clients import LEGACY, connect
from tests.support.gateway import TRUNKLINE, trunkline
from tests.support.polling import eventually
from tests.support.programs import free_port
from tests.support.scripted import entry
from tests.team.crew import Team

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(
        sys.platform != "linux", reason="sends POSIX signals and sets another process's limits"
    ),
]


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    """Under a limit on the size of files, Python would leave half a .pyc, on which all later imports fail."""
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def limit_files(gateway, size):
    """A limit on the size of files takes part of a write and then fails, as a full disk does."""
    psutil.Process(gateway.process.pid).rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))


def is_listening(pid):
    return any(each.status == "LISTEN" for each in psutil.Process(pid).net_connections())


def serving_without(streams, path, *options):
    """The command line of a gateway whose shell closes these standard streams."""
    return ["sh", "-c", f'exec "$@" {streams}', "sh", *TRUNKLINE, "serve", "--config", path, *options]


async def overfill_audit_file(gateways, settings):
    """Return a gateway that has made thirty calls, with room for the lines of only a few."""
    gateway = gateways.http(settings)
    limit_files(gateway, 1000)
    async with connect(gateway) as client:
        for _ in range(30):
            await client.report("a__echo")
    return gateway


def readiness(gateway):
    return httpx.get(gateway.url.replace("/mcp", "/readyz"))


def accounted_for(path):
    """How many calls the audit file has a line for, and how many it counts as lost."""
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    return sum("name" in line for line in lines), sum(line.get("dropped", 0) for line in lines)


@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT", "SIGUSR1"])
async def test_any_signal_to_end_lets_calls_finish_and_be_audited(gateways, tmp_path, name):
    gateway = gateways.http(config(a=naive_server.entry(tmp_path)) | {"audit": "audit.jsonl"})
    async with connect(gateway) as client:
        call = client.spawn(client.report("a__read", gate="go"))
        await eventually((tmp_path / "at go").exists)
        # A closing terminal sends its signal twice.
        for _ in range(2):
            gateway.process.send_signal(getattr(signal, name))
            await eventually(lambda: not is_listening(gateway.process.pid))
        (tmp_path / "go").touch()
        await call
    assert await asyncio.to_thread(gateway.process.wait, 30) == 0
    assert [line["outcome"] for line in records(tmp_path / "audit.jsonl")] == ["ok"]


async def test_a_call_that_a_proxy_sends_as_the_gateway_stops_is_answered(gateways):
    gateway = gateways.http(config() | {"auth": "none"})
    port = httpx.URL(gateway.url).port
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as proxy:
        headers = {"X-Forwarded-Proto": "https", "Content-Type": "application/json"}
        proxy.request("GET", "/healthz", headers=headers)
        proxy.getresponse().read()
        gateway.process.terminate()
        await eventually(lambda: not is_listening(gateway.process.pid))
        proxy.request("POST", "/mcp", json.dumps({"jsonrpc": "2.0", **HELLO}), headers)
        answer = proxy.getresponse()
        assert (answer.status, answer.headers["Connection"]) == (200, "close")
    assert await asyncio.to_thread(gateway.process.wait, 30) == 0


async def test_under_nohup_a_hangup_is_ignored(gateways):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        gateway = gateways.http(config(a=entry()))
    finally:
        signal.signal(signal.SIGHUP, before)
    gateway.process.send_signal(signal.SIGHUP)
    async with connect(gateway) as client:
        assert await client.report("a__echo", x=1) == {"x": 1}


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
async def test_it_serves_http_and_ends_well_with_closed_standard_streams(gateways, closed):
    port, path = free_port(), gateways.write(config(a=entry()))
    with subprocess.Popen(serving_without(closed, path, "--http", str(port))) as process:
        try:
            await eventually(lambda: is_listening(process.pid))
            async with connect(f"http://127.0.0.1:{port}/mcp") as client:
                assert await client.report("a__echo", x=1) == {"x": 1}
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-"])
def test_the_stdio_front_ends_well_with_closed_standard_streams(gateways, closed):
    command, hello = serving_without(closed, gateways.write(config())), json.dumps(HELLO)
    done = subprocess.run(command, input=hello, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)
    assert ('"result"' in done.stdout) == (closed == "2>&-")


@pytest.mark.parametrize("ending", ["terminate", "kill"])
async def test_lines_lost_to_a_full_disk_are_counted_at_the_next_start(gateways, tmp_path, ending):
    settings, path = config(a=entry()) | {"audit": "audit.jsonl"}, tmp_path / "audit.jsonl"
    gateway = await overfill_audit_file(gateways, settings)
    await logged(gateway, "Cannot write the audit file")
    kept, _ = accounted_for(path)
    assert 0 < kept < 30
    answer = readiness(gateway)
    assert answer.status_code == 503 and "audit" in answer.text
    await eventually(lambda: list(tmp_path.glob(f".*-lost-{30 - kept}-*")))
    getattr(gateway.process, ending)()
    await asyncio.to_thread(gateway.process.wait, 30)

    for _ in range(2):
        gateways.http(settings).stop()
        assert accounted_for(path) == (kept, 30 - kept)
    assert not list(tmp_path.glob(".*-lost-*"))


async def test_lines_that_waited_for_room_are_written_once_and_not_counted_by_a_replica(gateways, tmp_path):
    settings, path = config(a=entry()) | {"audit": "audit.jsonl"}, tmp_path / "audit.jsonl"
    gateway = await overfill_audit_file(gateways, settings)
    await eventually(lambda: list(tmp_path.glob(".*-lost-*")))
    replica = gateways.http(settings)
    async with connect(replica) as client:
        await client.report("a__echo")
    replica.stop()
    limit_files(gateway, psutil.RLIM_INFINITY)
    await eventually(lambda: readiness(gateway).status_code == 200)
    gateway.stop()
    assert accounted_for(path) == (31, 0)
    assert not list(tmp_path.glob(".*-lost-*"))


async def test_a_line_that_was_left_torn_does_not_spoil_the_next(gateways, tmp_path):
    (tmp_path / "audit.jsonl").write_text('{"v":1,"ti')
    gateway = gateways.http(config(a=entry()) | {"audit": "audit.jsonl"})
    async with connect(gateway) as client:
        await client.report("a__echo")
    gateway.stop()
    assert json.loads((tmp_path / "audit.jsonl").read_text().splitlines()[1])["name"] == "a__echo"


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 256 kB. It is mounted in a namespace, and reached through the process there."""
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=256k disk "$0" && echo mounted && exec cat'
    command = ["unshare", "-rm", "sh", "-c", script, tmp_path / "disk"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system lets no user mount a file system")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


async def test_on_a_disk_that_is_really_full_every_call_is_accounted_for(gateways, small_disk):
    path = small_disk / "audit.jsonl"
    settings = config(a=entry()) | {"audit": str(path)}
    gateway = gateways.http(settings)
    async with connect(gateway) as client:
        await client.report("a__echo")
        await eventually(lambda: path.stat().st_size)
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(2**20))
        for _ in range(99):
            await client.report("a__echo")
    gateway.stop()
    (small_disk / "filler").unlink()
    gateways.http(settings).stop()
    kept, lost = accounted_for(path)
    assert lost and kept + lost == 100


def test_a_full_disk_leaves_the_key_file_whole(tmp_path):
    import resource

    team = Team(tmp_path)
    team.key("ada")
    before = team.keys_path.read_bytes()

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), len(before)))

    done = trunkline("key", "add", "bob", "--role", "dev", "--config", team.path, preexec_fn=fill)
    assert (done.returncode, done.stdout) == (2, "") and "make room" in done.stderr
    assert team.keys_path.read_bytes() == before
    assert not list(tmp_path.glob("*.tmp"))


async def start_task(client):
    return (await client.request("tools/call", {"name": "a__job", "arguments": {}, "task": {}}))["task"][
        "taskId"
    ]


async def test_a_secret_that_a_full_disk_refused_is_stored_later(gateways, home):
    def no_file_is_torn():
        # Only the log is written a piece at a time. A draft is there for a moment.
        with suppress(FileNotFoundError):
            files = [file for file in home.rglob("*") if file.is_file() and file.parent.name != "logs"]
            return all(file.stat().st_size != 10 for file in files)

    gateway = gateways.http(config(a=entry(LEGACY)))
    limit_files(gateway, 10)
    async with connect(gateway) as client:
        task = await start_task(client)
        await eventually(no_file_is_torn)
        limit_files(gateway, psutil.RLIM_INFINITY)
        assert (await client.request("tasks/get", {"taskId": task}))["taskId"] == task
    assert len((home / "trunkline" / "secret").read_text()) == 64


def test_gateways_that_start_together_agree_on_the_secret(home):
    script = """
import sys
from trunkline.core.sealing import Sealer
import cryptography.hazmat.primitives.ciphers.aead, filelock
print(flush=True)
for folder in sys.stdin:
    __import__("os").environ["TRUNKLINE_HOME"] = folder.strip()
    print(Sealer().seal([1]), flush=True)
"""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    processes = [subprocess.Popen([TRUNKLINE[0], "-c", script], **options) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    folders = "".join(f"{home / str(number)}{os.linesep}" for number in range(40))
    with ThreadPoolExecutor() as pool:
        tokens = list(pool.map(lambda process: process.communicate(folders, 60)[0].split(), processes))
    assert len(set(tokens[0])) == 40
    assert tokens[0] == tokens[1] == tokens[2]
