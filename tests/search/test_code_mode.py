"""`run_code`, on a running gateway."""

import ast
import asyncio
import json
import random
import re
import subprocess
import sys

import pytest

from tests.robustness.watch import until_listed
from tests.support.clients import ANSWERS, LEGACY, MODERN, connect, text_of
from tests.support.scripted import entry
from tests.team.crew import Team
from trunkline.protocol.wire import finish
from trunkline.providers.code.rewriting import REACHED, MarkedCode

pytestmark = pytest.mark.anyio
CONFIG = {"discovery": "code", "mcpServers": {"a": entry()}}


async def output(client, code):
    return await client.report("run_code", code=code)


async def error(client, code):
    result = await client.call("run_code", {"code": code})
    assert result["isError"], result
    return text_of(result)


async def test_only_what_a_program_prints_and_its_last_value_go_back(gateways):
    async with connect(gateways.stdio(CONFIG)) as client:
        assert await client.names() == ["search_tools", "call_tool", "call_read_tool", "run_code"]
        code = (
            "text = await call_tool('a__big', {'size': 2_000_000})\n"
            "print(len(text))\n"
            "await call_tool('a__echo', {'x': ['é', 10**30, None]})"
        )
        assert await output(client, code) == f'2000000\n{{"x":["é",{10**30},null]}}'
        assert "printed nothing" in await output(client, "x = 1")
        assert "NameError" in await error(client, "x")
        assert await output(client, "{1}, (2,), 0") == "[[1],[2],0]"
        assert "Print it instead" in await error(client, "{(1, 2): 3}")
        assert 'takes "code"' in await error(client, 7)
        assert "Await each call" in await output(client, "call_tool('a__wait')\n1")
        half = "a\ud83db"
        for result, said in [
            ({"content": [{"type": "text", "text": half}]}, "a\ufffdb"),
            ({"content": [], "structuredContent": {"x": half}}, '{"x":"a\ufffdb"}'),
        ]:
            assert (
                await output(client, f"await call_tool('a__reply', {{'raw': {json.dumps(result)!r}}})")
                == said
            )


async def test_calls_run_side_by_side(gateways):
    code = (
        "import asyncio\n"
        "async def release():\n"
        "    await call_tool('a__until', {'event': 'waiting at g'})\n"
        "    await call_tool('a__release', {'gate': 'g'})\n"
        "len(await asyncio.gather(call_tool('a__wait', {'gate': 'g'}), release()))"
    )
    async with connect(gateways.stdio(CONFIG)) as client:
        assert await output(client, code) == "2"


async def test_an_error_names_its_line_and_the_calls_that_had_run(gateways):
    result = {"isError": True, "content": [{"type": "text", "text": "No"}]}
    failing = f"call_tool('a__reply', {{'result': {result}}})"
    async with connect(gateways.stdio(CONFIG)) as client:
        said = await error(client, f"print('so far')\nawait call_tool('a__echo')\nawait {failing}")
        assert said.startswith("so far\n")
        assert "line 3" in said
        assert said.endswith(
            "a__reply failed: No\nCalls that had already run: a__echo (done), a__reply (failed)."
        )
        assert await output(client, f"try:\n  await {failing}\nexcept Exception as e:\n  print(e)")
        assert "line 2" in await error(client, "x = 1\ndef f(:")
        assert "Did you mean a__echo" in await error(client, "await call_tool('a__ecko')")
        assert "Unknown tool" in await error(client, "await call_tool('run_code', {'code': '1'})")
        assert "a dict" in await error(client, "await call_tool('a__echo', [1])")
        assert "serializable" in await error(client, "await call_tool('a__echo', {'x': b''})")


async def test_the_time_limit_names_the_line_that_was_running(gateways):
    code = (
        "from dataclasses import dataclass\n"
        "@dataclass\n"
        "class Page:\n"
        "    text: str\n"
        "    def read(self):\n"
        "        if not self.text:\n"
        "            return 0\n"
        "        else:\n"
        "            return LAST\n"
        "await call_tool('a__echo', {'x': [1,\n"
        "    2]})\n"
        "Page('''a\n"
        "b''').read()"
    )
    async with connect(gateways.stdio(CONFIG | {"limits": {"programSeconds": 1}})) as client:
        assert await output(client, code.replace("LAST", "self.text")) == "a\nb"
        said = await error(client, code.replace("LAST", "sum(range(10**14))"))
        assert "line 9\n    return sum(range(10**14))\nTimeoutError" in said
        assert said.endswith("(limits.programSeconds)\nCalls that had already run: a__echo (done).")
        said = await error(client, code.replace("LAST", "1 / 0"))
        assert re.findall(r"line (\d+)", said) == ["12", "9"]
        assert "reached" not in said


def test_marks_change_neither_what_a_program_means_nor_its_own_lines():
    pieces = ["if x:", "else:", "for x in y:", "class A:", "@d", "def f():", "x = (1,", "2)", "'''", "x = 1"]
    pieces += ["# note", "", "x = \\", "try: x", "finally:", "x; y", "if x: y", "\f"]
    chance, valid = random.Random(1), 0
    for _ in range(5000):
        lines = [chance.choice(["", "", " ", "\t"]) + each for each in chance.choices(pieces, k=3)]
        marked = MarkedCode(code := chance.choice(["\n", "\r\n"]).join(lines))
        finish(marked.mark())
        try:
            tree = ast.parse(code)
        except SyntaxError:
            continue
        valid += 1
        kept = [line for line in ast.unparse(ast.parse(marked.text)).split("\n") if REACHED not in line]
        assert "".join(kept) == ast.unparse(tree).replace("\n", ""), code
    assert valid > 50


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_the_progress_of_a_programs_calls_rises_under_its_token(gateways, revision):
    code = "await call_tool('a__progress', {'steps': 2})\nawait call_tool('a__progress', {'steps': 4})"
    async with connect(gateways.stdio(CONFIG), revision) as client:
        await output(client, code)
        assert client.received("notifications/progress") == []
        await client.call("run_code", {"code": code}, meta={"progressToken": "mine"})
        reports = client.received("notifications/progress")
    assert [each["progress"] for each in reports] == [0.5, 1, 1.25, 1.5, 1.75, 2]
    assert reports[2] == {"progressToken": "mine", "progress": 1.25, "message": "a__progress: step 1"}


async def test_gather_can_return_exceptions(gateways):
    code = (
        "import asyncio\n"
        "calls = [call_tool('a__echo', {'é': 'asyncio.gather('}), call_tool('a__nothing')]\n"
        "é, (one, other) = 1, await asyncio.gather(*calls, return_exceptions=True)\n"
        "print(one, isinstance(other, RuntimeError))\n"
        "await asyncio.gather(7)"
    )
    async with connect(gateways.stdio(CONFIG)) as client:
        said = await error(client, code)
    assert said.startswith("{'é': 'asyncio.gather('} True\n")
    assert re.findall(r"line (\d+).*\n +(.*)", said) == [("5", "await asyncio.gather(7)")]


async def test_an_exception_in_the_last_value_keeps_its_message(gateways):
    code = "import asyncio\nawait asyncio.gather(call_tool('a__nothing'), return_exceptions=True)"
    async with connect(gateways.stdio(CONFIG)) as client:
        result = await client.call("run_code", {"code": code})
    assert result["content"][0]["text"].startswith('["RuntimeError: a__nothing failed: Unknown tool')


async def test_sleeps_overlap_calls_and_a_result_waits_to_be_awaited(gateways):
    code = (
        "import asyncio, time\n"
        "slow, quick = call_tool('a__wait', {'gate': 'g'}), call_tool('a__echo', {'x': 1})\n"
        "time.sleep(0.01)\n"
        "slept = await asyncio.gather(asyncio.sleep(0.01, 'woke'), call_tool('a__release', {'gate': 'g'}))\n"
        "await slow\n"
        "slept[0], await quick"
    )
    async with connect(gateways.stdio(CONFIG)) as client:
        assert await output(client, code) == '["woke",{"x":1}]'


async def test_results_that_arrive_together_are_handed_over_one_at_a_time(gateways):
    """Together these are more than Monty takes in one message, and copying them would stall the gateway."""
    config = {"discovery": "code", "mcpServers": {"a": entry(cache={"big": 600})}}
    code = "import asyncio\nasync def size(): return len(await call_tool('a__big', {'size': 20_000_000}))\n"
    code += "sum(await asyncio.gather(*[size() for _ in range(16)]))"
    async with connect(gateways.stdio(config | {"limits": {"programSeconds": 60}})) as client:
        assert await output(client, code) == "320000000"


async def test_calls_that_wait_cannot_hold_more_than_the_programs_memory(gateways):
    code = "x = 'x' * 500_000\ncalls = [call_tool('a__wait', {'gate': x}) for _ in range(200)]"
    async with connect(gateways.stdio(CONFIG | {"limits": {"programMegabytes": 16}})) as client:
        assert "bytes of arguments (limits.programMegabytes)" in await error(client, code)


async def test_results_do_not_pile_up_while_a_program_takes_none(gateways):
    code = "import asyncio, time\ncalls = [call_tool('a__count') for _ in range(40)]\ntime.sleep(0.5)\n"
    async with connect(gateways.stdio(CONFIG)) as client:
        await client.report("call_tool", name="a__echo")
        assert "Await each call" in await output(client, code)
        assert (await client.report("call_tool", name="a__count"))["count"] <= 17
        assert await output(client, f"{code}await calls[-1]\nlen(await asyncio.gather(*calls))") == "40"


async def test_a_wrong_use_of_call_tool_is_told_the_right_one(gateways):
    async with connect(gateways.stdio(CONFIG)) as client:
        for given in ("'a__echo', a=1", "'a__echo', self=1", "'a__echo', {}, 1", ""):
            said = await error(client, f"await call_tool({given})")
            assert "takes a tool's name and a dict" in said and "Program" not in said
        assert "hi" in await output(client, "await call_tool(name='a__echo', arguments={'a': 'hi'})")


async def test_a_program_has_limits_and_nothing_of_the_machine(gateways, tmp_path):
    (tmp_path / "note.txt").write_text("private")
    limits = {"programSeconds": 60, "programMegabytes": 32, "programCalls": 3, "programOutput": 100}
    gateway = gateways.stdio(CONFIG | {"limits": limits}, env={"NOTE": "private"})
    async with connect(gateway) as client:
        for code, cause in {
            f"open({str(tmp_path / 'note.txt')!r}).read()": "PermissionError",
            "import os\nos.getenv('NOTE')": "not supported",
            "import socket": "ModuleNotFoundError",
            "'x' * 10**9": "limits.programMegabytes",
            "while True: await call_tool('a__echo')": "a__echo (done, 3 times)",
            "while True: print('x' * 100)": "printed far too much",
        }.items():
            assert cause in await error(client, code)
        endless = "x = [1]\nfor _ in range(60): x = [x, x]\n"
        in_object = "class A:\n  def __init__(self): self.x = x\nA()"
        for code in ("print('x' * 500)", f"{endless}x", endless + in_object):
            said = await output(client, code)
            assert "limits.programOutput" in said
            assert len(said) < 200
    async with connect(gateways.stdio(CONFIG | {"limits": {"programSeconds": 0.2}})) as client:
        assert "limits.programSeconds" in await error(client, "while True: pass")


@pytest.mark.parametrize("server", [LEGACY, MODERN])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_questions_reach_the_client_and_no_call_runs_twice(gateways, revision, server):
    config = {"discovery": "code", "mcpServers": {"a": entry(server, confirm=["echo"])}}
    code = (
        "await call_tool('a__count')\n"
        "[await call_tool('a__ask'), await call_tool('a__echo', {'x': 1}), await call_tool('a__count')]"
    )

    def answer(method, params):
        return {"action": "accept", "content": {}} if "echo" in params["message"] else ANSWERS["form"]

    async with connect(gateways.stdio(config), revision, answer=answer) as client:
        asked, echoed, counted = json.loads(await output(client, code))
        assert len(client.questions) == 2
    assert "Ada" in json.dumps(asked)
    assert echoed == {"x": 1}
    assert "2" in json.dumps(counted)


async def test_cancelling_a_program_cancels_its_calls(gateways):
    async with connect(gateways.stdio(CONFIG)) as client:
        client.spawn(client.call("run_code", {"code": "await call_tool('a__wait')"}, id="program"))
        await client.report("a__until", event="waiting at never")
        await client.notify("notifications/cancelled", {"requestId": "program"})
        await client.report("a__until", event="cancelled at never")
        assert await output(client, "1 + 1") == "2"


async def test_each_call_passes_roles_rates_the_cache_and_the_audit_trail(gateways, tmp_path):
    roles = {"dev": {"allow": ["a__count"], "rate": "5/hour"}}
    team = Team(tmp_path, {"a": entry(cache={"count": 60})}, roles=roles, discovery="code")
    async with connect(gateways.http(team.path), headers=team.join("ada")) as ada:
        assert "Unknown tool" in await error(ada, "await call_tool('a__echo')")
        assert "(done, 2 times)" in await error(ada, "while True: await call_tool('a__count')")
    lines = [line for line in await team.audited(6) if line["method"] == "tools/call"]
    assert [(line["name"], line["outcome"]) for line in lines] == [
        *[("a__echo", "refused"), ("run_code", "tool_error")],
        *[("a__count", "ok"), ("a__count", "ok"), ("a__count", "limited"), ("run_code", "tool_error")],
    ]
    assert {line["user"] for line in lines} == {"ada"}
    assert [line["cacheHit"] for line in lines[2:4]] == [False, True]


async def test_one_users_programs_do_not_hold_up_anothers(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry()}, discovery="code")
    keys = team.join("ada"), team.join("bob")
    gateway = gateways.http(team.path)
    async with connect(gateway, headers=keys[0]) as ada, connect(gateway, headers=keys[1]) as bob:
        hers = [ada.spawn(output(ada, "await call_tool('a__wait', {'gate': 'g'})\n1")) for _ in range(12)]
        await ada.report("a__until", event="waiting at g", times=4)
        assert await output(bob, "1 + 1") == "2"
        await ada.report("a__release", gate="g")
        assert await asyncio.gather(*hers) == 12 * ["1"]


async def test_the_gateway_ends_cleanly_in_the_middle_of_programs(gateways):
    gateway = gateways.stdio(CONFIG | {"limits": {"drain": 0}})
    async with connect(gateway) as client:
        for code in ("while True: pass", "await call_tool('a__wait')"):
            client.spawn(client.call("run_code", {"code": code}))
        await client.report("a__until", event="waiting at never")
        gateway.process.terminate()
        assert await asyncio.to_thread(gateway.process.wait, 20) == 0


def test_without_the_extra_the_error_names_it(gateways):
    script = "import runpy, sys; sys.modules['pydantic_monty'] = None;"
    script += "runpy.run_module('trunkline', run_name='__main__')"
    words = [sys.executable, "-c", script, "serve", "--config", gateways.write(CONFIG)]
    done = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=30)
    assert done.returncode != 0
    assert 'pip install "trunkline[code]"' in done.stderr


async def test_a_program_outlasts_a_reload_that_turns_code_mode_off(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry()}, discovery="code")
    async with connect(gateways.http(team.path), headers=team.join("ada")) as ada:
        code = "await call_tool('a__wait', {'gate': 'g'})\nawait call_tool('a__echo', {'x': 1})"
        running = ada.spawn(output(ada, code))
        await ada.report("a__until", event="waiting at g")
        team.change(discovery="list")
        await until_listed(ada, "run_code", False)
        await ada.report("a__release", gate="g")
        assert await running == '{"x":1}'


async def test_a_program_sees_results_after_redaction_and_meets_the_servers_guards(gateways):
    guards = {"redact": [r"key-\d+"], "arguments": {"big": {"required": ["never"]}}, "rate": "2/hour"}
    async with connect(gateways.stdio({"discovery": "code", "mcpServers": {"a": entry(**guards)}})) as client:
        code = "list((await call_tool('a__echo', {'x': 'key-77'}))['x'])"
        assert "7" not in json.loads(await output(client, code))
        assert "never" in await error(client, "await call_tool('a__big', {'size': 1})")
        said = await error(client, "while True: await call_tool('a__echo')")
        assert said.endswith("a__echo (done), a__echo (failed).")
