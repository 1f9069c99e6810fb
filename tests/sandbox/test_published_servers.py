"""Published servers, and the programs that fetch servers, inside the sandbox."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.robustness.watch import until_listed
from tests.sandbox import prober
from tests.support.clients import connect, text_of
from tests.support.programs import TOOLS, free_port, need, tools_path
from tests.team.crew import Team

pytestmark = pytest.mark.anyio


def serve(tmp_path, gateways, **servers):
    team = Team(tmp_path, servers)
    return team, gateways.http(team.path, env={"PATH": tools_path()})


async def called(client, name, **arguments):
    await until_listed(client, name)
    result = await client.call(name, arguments)
    assert not result.get("isError"), result
    return text_of(result)


async def test_the_filesystem_git_and_everything_servers_work(tmp_path, gateways):
    share, repo = tmp_path / "share", tmp_path / "repo"
    share.mkdir()
    subprocess.run([need("git"), "init", "-q", repo], check=True)
    (repo / "a.txt").write_text("a")
    team, gateway = serve(
        tmp_path,
        gateways,
        files={"command": need("mcp-server-filesystem"), "args": [str(share)], "scope": "shared"},
        git={"command": need("mcp-server-git"), "sandbox": {"write": [str(repo)]}, "scope": "shared"},
        all={"command": need("mcp-server-everything"), "sandbox": {"network": False}, "scope": "shared"},
    )
    async with connect(gateway.url, headers=team.join("alice")) as alice:
        await called(alice, "files__write_file", path=str(share / "a"), content="one")
        await called(alice, "files__create_directory", path=str(share / "sub"))
        await called(alice, "files__move_file", source=str(share / "a"), destination=str(share / "sub" / "a"))
        assert "[DIR] sub" in await called(alice, "files__list_directory", path=str(share))
        await called(alice, "git__git_add", repo_path=str(repo), files=["a.txt"])
        await called(alice, "git__git_commit", repo_path=str(repo), message="first")
        assert "first" in await called(alice, "git__git_log", repo_path=str(repo))
        assert "hi" in await called(alice, "all__echo", message="hi")
    assert (share / "sub" / "a").read_text() == "one"
    assert "sandbox" not in gateway.log.replace(str(tmp_path), "")


def packed_memory_server(folder):
    """Return an npm package of the memory server, which finds its libraries where they are installed."""
    need("mcp-server-memory")
    modules = (TOOLS / "node_modules").resolve()
    source = modules / "@modelcontextprotocol" / "server-memory"
    manifest = json.loads((source / "package.json").read_text())
    kept = {key: manifest[key] for key in ("name", "version", "type", "bin")}
    (folder / "package.json").write_text(json.dumps(kept))
    with tarfile.open(folder / "memory.tgz", "w:gz") as archive:
        archive.add(folder / "package.json", "package/package.json")
        archive.add(source / "dist", "package/dist")
    # Node looks for libraries in every folder above a program.
    (folder / "node_modules").symlink_to(modules)
    return folder / "memory.tgz"


@pytest.mark.parametrize("started_by", ["npx", "its path"])
async def test_two_users_of_the_memory_server_never_meet(tmp_path, home, gateways, started_by):
    if started_by == "npx":
        # With no settings it keeps its file beside its code, which is in each user's package cache.
        package = f"--package={packed_memory_server(tmp_path)}"
        offline = [
            "--offline",
            "--no-update-notifier",
            "--no-audit",
            f"--registry=http://127.0.0.1:{free_port()}",
        ]
        server = {"command": need("npx"), "args": ["--yes", *offline, package, "mcp-server-memory"]}
    else:
        # As in the systemd unit, whose state folder is the only one that can be written.
        path = f"{home}/trunkline/memory/${{user}}/memory.jsonl"
        server = {"command": need("mcp-server-memory"), "env": {"MEMORY_FILE_PATH": path}}
    team, gateway = serve(tmp_path, gateways, memory=server)
    async with (
        connect(gateway.url, headers=team.join("alice")) as alice,
        connect(gateway.url, headers=team.join("bob")) as bob,
    ):
        for client, note in ((alice, "hers"), (bob, "his")):
            entities = [{"name": note, "entityType": "note", "observations": []}]
            await called(client, "memory__create_entities", entities=entities)
        for client, note in ((alice, "hers"), (bob, "his")):
            graph = json.loads(await called(client, "memory__read_graph"))
            assert [entity["name"] for entity in graph["entities"]] == [note]


async def test_uvx_installs_a_server_in_the_instances_home(tmp_path, home, gateways):
    with zipfile.ZipFile(wheel := tmp_path / "prober-1-py3-none-any.whl", "w") as archive:
        archive.write(prober.__file__, "prober.py")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: prober\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\nprober = prober:main\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"prober-1.dist-info/{name}", text)
    args = ["--offline", "--python", os.path.realpath(sys.executable), "--from", str(wheel), "prober"]
    uvx = need(str(Path(sys.executable).with_name("uvx")))
    team, gateway = serve(tmp_path, gateways, p={"command": uvx, "args": args})
    async with connect(gateway.url, headers=team.join("alice")) as alice:
        prefix = await called(alice, "p__run", code="os.sys.prefix")
    assert prefix.startswith(str(home / "trunkline" / "homes" / "p" / "alice" / "home"))
