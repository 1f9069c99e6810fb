import json
import socket
import subprocess
from datetime import datetime

import pytest
from mcp import Client, MCPError

from tests.backends.running import BACKEND, ERAS, answer, on_stdio, refusal
from trunkline_backends.arithmetic import total

pytestmark = pytest.mark.anyio
everywhere = pytest.mark.parametrize(("era", "http"), [(era, http) for era in ERAS for http in (False, True)])


@everywhere
async def test_hello_answers(era, http, serve_http):
    async with Client(serve_http("hello") if http else on_stdio("hello"), mode=era) as client:
        assert await answer(client, "hello", name="Alice") == "Hello, Alice! Welcome to the MCP Hello Server!"
        assert await answer(client, "echo", message="Hello, MCP!") == "Echo: Hello, MCP!"
        assert await answer(client, "echo", message='{"a":  null}') == 'Echo: {"a":  null}'
        assert await answer(client, "add_numbers", a=5, b=3.0) == "5 + 3 = 8"
        before = datetime.now().replace(microsecond=0)
        told = datetime.strptime(await answer(client, "get_time"), "Current time: %Y-%m-%d %H:%M:%S")
        assert before <= told <= datetime.now()
        assert "name\n  Field required" in await refusal(client, "hello")
        assert "valid number" in await refusal(client, "add_numbers", a="five", b=3)


@everywhere
async def test_counter_answers_and_keeps_its_value(era, http, serve_http):
    async with Client(serve_http("counter") if http else on_stdio("counter"), mode=era) as client:
        steps = ["get_value", "increment", "increment", "decrement", "get_value", "say_hello"]
        assert [await answer(client, step) for step in steps] == ["0", "1", "2", "1", "1", "hello"]
        assert await answer(client, "sum", a=2, b=3) == "5"
        arguments = {"context": "é", "nested": [1, {"a": None}]}
        assert json.loads(await answer(client, "echo", **arguments)) == arguments

        example = await client.get_prompt("example_prompt", {"message": "a word"})
        assert "a word" in example.messages[0].content.text
        analysis = await client.get_prompt("counter_analysis", {"goal": "10"})
        assert "value: 1\nGoal: 10\nStrategy: careful" in analysis.messages[0].content.text
        with pytest.raises(MCPError, match="goal"):
            await client.get_prompt("counter_analysis", {})
        assert "starts at 0" in (await client.read_resource("memo://insights")).contents[0].text


async def test_each_http_session_has_its_own_counter(serve_http):
    url = serve_http("counter")
    async with Client(url, mode="legacy") as one, Client(url, mode="legacy") as other:
        assert await answer(one, "increment") == "1"
        assert await answer(other, "decrement") == "-1"
        assert await answer(one, "get_value") == "1"
    async with Client(url, mode="legacy") as later:
        assert await answer(later, "get_value") == "0"


@pytest.mark.parametrize(
    ("a", "b", "written"),
    [(0.1, 0.2, "0.3"), (2**64, 1, "18446744073709551617"), (50, 50.0, "100"), (-1.5, 1.5, "0")],
)
def test_sums_are_exact(a, b, written):
    assert total(a, b) == written


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["helo"], "choose from"), (["hello", "--http", "localhost"], "write it like 8000")],
)
def test_a_bad_command_line_names_the_remedy(arguments, message):
    ended = subprocess.run([*BACKEND, *arguments], capture_output=True, text=True)
    assert ended.returncode == 2
    assert message in ended.stderr


def test_a_taken_port_is_reported_without_a_traceback():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        ended = subprocess.run([*BACKEND, "hello", "--http", port], capture_output=True, text=True)
    assert ended.stderr.startswith(f"Cannot listen on 127.0.0.1 port {port}")
