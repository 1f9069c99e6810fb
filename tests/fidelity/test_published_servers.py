"""The published servers answer through the gateway as they do directly."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.fidelity.rig import CLIENTS, ERAS, payload, start
from tests.support.clients import META, Failure, connect, text_of
from tests.support.polling import eventually
from tests.support.programs import need, tools_path
from tests.support.scripted import LEGACY

pytestmark = pytest.mark.anyio
CAPABILITIES = {"elicitation": {"form": {}, "url": {}}, "sampling": {}}
LISTS = {
    "tools": ["tools/list"],
    "prompts": ["prompts/list"],
    "resources": ["resources/list", "resources/templates/list"],
}
SERVERS = ("everything", "filesystem", "memory", "git", "time")
DUAL_ERA = ("git", "time")
# Two runs must give the same answers, so the clocks that show in them stand still.
ENVIRONMENT = {
    "NODE_OPTIONS": "--import=data:text/javascript,Date.prototype.toLocaleTimeString=()=>'noon'",
    **{f"GIT_{role}_DATE": "1767225600 +0000" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_{field}": "ada" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")},
}
TODAY = re.compile(r'\d{4}-\d\d-\d\dT(?=\d\d:30:00)|[A-Z][a-z]+day(?=\\")')


def call(tool, /, **arguments):
    return "tools/call", {"name": tool, "arguments": arguments}


def prompt(name, **arguments):
    return "prompts/get", {"name": name, "arguments": arguments}


def read(uri):
    return "resources/read", {"uri": uri}


def complete(ref, name, value):
    return "completion/complete", {"ref": ref, "argument": {"name": name, "value": value}}


def scripts(work):
    def path(name):
        return str(work / "files" / name)

    def git(command, **arguments):
        return call(f"git_{command}", repo_path=str(work / "repo"), **arguments)

    ada = {"name": "Ada ☃", "entityType": "person", "observations": ["writes\nnotes"]}
    return {
        "everything": [
            call("echo", message="é😀 \ud83d"),
            call("echo"),
            call("get-annotated-message", messageType="error", includeImage=True),
            call("get-resource-links", count=4),
            call("get-resource-reference", resourceType="Blob", resourceId=2),
            call("get-structured-content", location="Chicago"),
            call("get-sum", a=0.1, b=0.2),
            call("get-tiny-image"),
            call("gzip-file-as-resource", name="a.gz", data="data:text/plain,hello", outputType="resource"),
            read("demo://resource/session/a.gz"),
            call("trigger-long-running-operation", duration=0.1, steps=2),
            call("trigger-sampling-request", prompt="Hello"),
            call("trigger-elicitation-request"),
            call("trigger-url-elicitation", url="https://example.com/", elicitationId="one"),
            prompt("simple-prompt"),
            prompt("args-prompt", city="Zürich"),
            prompt("args-prompt"),
            prompt("resource-prompt", resourceType="Text", resourceId="1"),
            read("demo://resource/static/document/features.md"),
            read("demo://resource/dynamic/text/7"),
            read("demo://resource/dynamic/blob/7"),
            read("demo://nothing"),
            complete({"type": "ref/prompt", "name": "completable-prompt"}, "department", "S"),
            complete(
                {"type": "ref/resource", "uri": "demo://resource/dynamic/text/{resourceId}"},
                "resourceId",
                "1",
            ),
        ],
        "filesystem": [
            call("create_directory", path=path("ü")),
            call("write_file", path=path("ü/a.txt"), content="one\r\ntwo 😀\n" * 20_000),
            call("read_text_file", path=path("ü/a.txt")),
            call("edit_file", path=path("b.txt"), edits=[{"oldText": "old", "newText": "new"}]),
            call("move_file", source=path("b.txt"), destination=path("c.txt")),
            call("read_multiple_files", paths=[path("b.txt"), path("c.txt")]),
            call("read_media_file", path=path("d.png")),
            call("read_media_file", path=path("c.txt")),
            call("list_directory_with_sizes", path=path("")),
            call("directory_tree", path=path("")),
            call("search_files", path=path(""), pattern="**/*.txt"),
            call("list_allowed_directories"),
            call("read_text_file", path=str(work / "repo" / "a.txt")),
        ],
        "memory": [
            call("create_entities", entities=[ada, {**ada, "name": "Bob"}]),
            call("create_relations", relations=[{"from": ada["name"], "to": "Bob", "relationType": "knows"}]),
            call("add_observations", observations=[{"entityName": "Nobody", "contents": ["x"]}]),
            call("search_nodes", query="☃"),
            call("delete_entities", entityNames=["Bob"]),
            call("read_graph"),
            read("memory://knowledge-graph"),
        ],
        "git": [
            git("status"),
            git("diff_unstaged"),
            git("add", files=["a.txt"]),
            git("diff_staged"),
            git("commit", message="Änderung"),
            git("create_branch", branch_name="other"),
            git("checkout", branch_name="other"),
            git("branch", branch_type="local"),
            git("log"),
            git("show", revision="nothing"),
            call("git_status"),
        ],
        "time": [
            call("convert_time", source_timezone="UTC", time="03:30", target_timezone="Asia/Tokyo"),
            call("convert_time", source_timezone="UTC", time="25:00", target_timezone="UTC"),
            call("get_current_time", timezone="Nowhere/Land"),
        ],
    }


def lay_out(work):
    """Put the servers' files into their first state, and return the servers' config entries."""
    shutil.rmtree(work, ignore_errors=True)
    (work / "files").mkdir(parents=True)
    (work / "files" / "b.txt").write_text("old\n")
    (work / "files" / "d.png").write_bytes(bytes(range(256)))
    env = {
        **ENVIRONMENT,
        "PATH": tools_path(),
        "HOME": str(work),
        "MEMORY_FILE_PATH": str(work / "memory.jsonl"),
    }
    repo = work / "repo"
    repo.mkdir()
    (repo / "a.txt").write_text("one\n")
    for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([need("git"), *arguments], cwd=repo, env={**os.environ, **env}, check=True)
    (repo / "a.txt").write_text("two ☃\n")
    args = {"filesystem": [str(work / "files")]}
    return {
        name: {"command": need(f"mcp-server-{name}"), "args": args.get(name, []), "env": env}
        for name in SERVERS
    }


async def outcome(client, method, params):
    client.questions.clear()
    try:
        answer = {"result": payload(await client.request(method, params))}
    except Failure as failure:
        answer = {"error": failure.error}
    # Which of these fields a question has depends on the client's era, and the gateway chooses their values.
    asked = [{**one["params"], "elicitationId": None, "_meta": None} for one in client.questions]
    return json.loads(TODAY.sub("today", json.dumps({**answer, "asked": asked})))


def mapped(server, value, named=False):
    """A direct request or answer, with the names and URIs that the gateway is to use in their place."""
    if isinstance(value, list):
        return [mapped(server, item, named) for item in value]
    if not isinstance(value, dict):
        return value
    new = dict(value)
    for key, item in value.items():
        if key in ("uri", "uriTemplate"):
            new[key] = f"{server}+{item}"
        elif key == "name" and named:
            new[key] = f"{server}__{item}"
        elif key not in ("arguments", "structuredContent", "inputSchema", "outputSchema"):
            new[key] = mapped(server, item, key in ("tools", "prompts", "ref"))
    return new


async def replay(client, server, expected, work):
    for (method, params), answer in zip(scripts(work)[server], expected["steps"], strict=True):
        relayed = await outcome(client, method, mapped(server, params, named=True))
        assert relayed == mapped(server, answer), params


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("published").resolve() / "work"


@pytest.fixture(scope="module")
async def direct(work):
    """For each era and server: its instructions, its lists, and the outcome of each step."""
    found = {}
    for era, revision in ERAS.items():
        for name, server in lay_out(work).items():
            if revision != LEGACY and name not in DUAL_ERA:
                found[era, name] = found["legacy", name]
                continue
            variables = [f"{key}={value}" for key, value in server["env"].items()]
            command = ["env", *variables, server["command"], *server["args"]]
            async with connect(command, revision, capabilities=CAPABILITIES) as client:
                steps = [await outcome(client, *step) for step in scripts(work)[name]]
                methods = [
                    one
                    for kind, some in LISTS.items()
                    if kind in client.hello["capabilities"]
                    for one in some
                ]
                lists = {method: payload(await client.request(method)) for method in methods}
                found[era, name] = {
                    "instructions": client.hello.get("instructions"),
                    "lists": lists,
                    "steps": steps,
                }
    return found


@pytest.fixture(scope="module", params=CLIENTS)
async def client(request, shared, work, direct):
    gateway, revision = start(shared, request.param, lay_out(work))
    async with connect(gateway, revision, capabilities=CAPABILITIES) as client:
        await client.watch_lists()
        while {name.partition("__")[0] for name in await client.names()} != set(SERVERS):
            await client.notified("notifications/tools/list_changed")
            client.notifications.clear()
        yield client
    gateway.stop()


@pytest.mark.parametrize("server", SERVERS)
async def test_relayed_answers_differ_from_direct_ones_only_in_names(client, direct, work, server):
    expected = direct["modern" if client.modern else "legacy", server]
    succeeded = [
        step for step in expected["steps"] if not step.get("result", {"isError": True}).get("isError")
    ]
    assert 0 < len(succeeded) < len(expected["steps"]), "a script holds both good and bad requests"

    await replay(client, server, expected, work)
    for method, listed in expected["lists"].items():
        [(kind, items)] = mapped(server, listed).items()
        relayed = (await client.request(method))[kind]
        own = [
            one for one in relayed if one.get("uri", one.get("uriTemplate", one["name"])).startswith(server)
        ]
        assert own == items


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
@pytest.mark.parametrize("era", ERAS)
async def test_the_everything_server_answers_alike_over_http(gateways, direct, work, era, transport, path):
    options = f"{ENVIRONMENT['NODE_OPTIONS']} --import={Path(__file__).with_name('loopback.mjs').as_uri()}"
    server = {
        "command": need("mcp-server-everything"),
        "args": [transport],
        "env": {"PATH": tools_path(), "PORT": "${PORT}", "NODE_OPTIONS": options},
        "url": "http://127.0.0.1:${PORT}/" + path,
    }
    gateway = gateways.http({"mcpServers": {"everything": server}})
    async with connect(gateway, ERAS[era], capabilities=CAPABILITIES) as client:
        await replay(client, "everything", direct[era, "everything"], work)


async def test_the_everything_servers_task_runs_to_its_end(client):
    params = {"name": "everything__simulate-research-query", "arguments": {"topic": "trunks"}}
    if client.modern:
        result = await client.request("tools/call", params)
        assert result["isError"]
        assert "task" in text_of(result)
        return
    id = (await client.request("tools/call", {**params, "task": {}}))["task"]["taskId"]

    result = await client.request("tasks/result", {"taskId": id})

    assert "trunks" in text_of(result)
    assert result["_meta"][META + "related-task"] == {"taskId": id}


@pytest.mark.parametrize("who", CLIENTS)
async def test_the_filesystem_server_gets_roots_though_it_asks_outside_any_call(gateways, tmp_path, who):
    async def is_allowed():
        return str(root) in text_of(await client.call("files__list_allowed_directories"))

    root = (tmp_path / "project").resolve()
    root.mkdir()
    server = {"command": need("mcp-server-filesystem"), "env": {"PATH": tools_path()}, "roots": True}
    gateway, revision = start(gateways, who, {"files": server})
    roots = {"roots": [{"uri": root.as_uri()}]}
    async with connect(gateway, revision, capabilities={"roots": {}}, answer=lambda *_: roots) as client:
        await client.list()
        # The server takes the answer in while it goes on serving, and gives no sign when it is done.
        await eventually(is_allowed)
    assert len(client.questions) == 1
