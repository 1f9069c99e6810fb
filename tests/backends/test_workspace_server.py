import base64
import os
import shlex
import sys

import anyio
import pytest
from mcp import Client, MCPError

from tests.backends.running import ERAS, answer, in_process, on_stdio, refusal
from tests.robustness.watch import ended
from tests.support.polling import eventually

pytestmark = pytest.mark.anyio
LEAVES_A_CHILD = """
import pathlib, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
pathlib.Path("pid.new").write_text(str(child.pid))
pathlib.Path("pid.new").rename("pid")
child.wait()
"""


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    for name in ("root/src/a b#é%41.py", "root/.git/HEAD", "root/notes.txt", "root-other/secret"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"in {name}", encoding="utf-8")
    return root


@pytest.fixture
async def client(root):
    async with Client(
        in_process("workspace", "--root", root, "--allow", sys.executable), cache=None
    ) as client:
        yield client


def python(code, *words):
    return " ".join([shlex.join([sys.executable, "-c", code]), *words])


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("http", [False, True])
async def test_files_are_served_and_no_command_unless_allowed(era, http, root, serve_http):
    arguments = ("workspace", "--root", str(root))
    async with Client(serve_http(*arguments) if http else on_stdio(*arguments), mode=era) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["read_file"]
        resources = (await client.list_resources()).resources
        assert [resource.name for resource in resources] == ["notes.txt", "src/a b#é%41.py"]
        for resource in resources:
            assert (await client.read_resource(resource.uri)).contents[0].text == f"in root/{resource.name}"
            assert await answer(client, "read_file", path=resource.name) == f"in root/{resource.name}"
        review = await client.get_prompt("code_review", {"language": "Rust", "focus": "speed"})
        assert "Rust code in this workspace, with a focus on speed" in review.messages[0].content.text


async def test_no_path_or_link_leaves_the_root(root, client):
    secret = root.with_name("root-other") / "secret"
    (root / "file-link").symlink_to(secret)
    (root / "folder-link").symlink_to(secret.parent)
    (root / "loop").symlink_to("loop")
    (root / "inner-link").symlink_to("notes.txt")
    for path in ("../root-other/secret", secret, "file-link", "folder-link/secret", "loop/../file-link"):
        assert "outside the workspace" in await refusal(client, "read_file", path=str(path))
        with pytest.raises(MCPError, match="outside the workspace"):
            await client.read_resource((root / path).as_uri())
    assert await answer(client, "read_file", path="src/../inner-link") == "in root/notes.txt"
    listed = [resource.name for resource in (await client.list_resources()).resources]
    assert listed == ["inner-link", "notes.txt", "src/a b#é%41.py"]


async def test_odd_files_get_an_answer(root, client):
    (root / "marked").write_bytes(b"\xef\xbb\xbfhello")
    (root / "image.png").write_bytes(b"\x89PNG")
    (root / "huge").write_bytes(bytes(4 * 2**20 + 1))
    os.mkfifo(root / "pipe")
    assert await answer(client, "read_file", path="marked") == "hello"
    image = (await client.read_resource((root / "image.png").as_uri())).contents[0]
    assert (image.mime_type, base64.b64decode(image.blob)) == ("image/png", b"\x89PNG")
    told = {
        "image.png": "not UTF-8",
        "huge": "4 MiB",
        "pipe": "not a file",
        "src": "not a file",
        "a\0": "null",
    }
    for path, cause in told.items():
        assert cause in await refusal(client, "read_file", path=path)


async def test_a_command_runs_in_the_root_without_a_shell(root, client):
    command = python(
        "import os, sys; print(os.getcwd(), sys.argv[1:], sys.stdin.read())", "'a b' $HOME * ; id"
    )
    assert (await answer(client, "run_command", command=command)).strip() == (
        f"{root} ['a b', '$HOME', '*', ';', 'id']"
    )


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("echo hello", "'echo' is not allowed"),
        ("", "'' is not allowed"),
        (f"./{os.path.basename(sys.executable)}", "is not allowed"),
        (python("", "'open"), "No closing quotation"),
        (python("raise SystemExit('broken')"), "ended with status 1.\nbroken"),
        (python("while True: print('x' * 999)"), "limit of 256 KiB"),
    ],
)
async def test_a_command_that_fails_says_why(client, command, told):
    text = await refusal(client, "run_command", command=command)
    assert told in text
    assert len(text) < 257 * 1024


async def test_a_command_is_stopped_at_the_time_limit(root):
    async with Client(
        in_process("workspace", "--root", root, "--allow", sys.executable, "--timeout", 0.2)
    ) as client:
        assert "limit of 0.2 s" in await refusal(client, "run_command", command=python("while True: pass"))


async def test_a_cancelled_command_leaves_no_process(root, client):
    with anyio.fail_after(30):
        async with anyio.create_task_group() as calls:
            calls.start_soon(client.call_tool, "run_command", {"command": python(LEAVES_A_CHILD)})
            await eventually((root / "pid").exists)
            calls.cancel_scope.cancel()
        await ended(int((root / "pid").read_text()))
