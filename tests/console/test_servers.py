"""The screen "Servers" tells the truth."""

import asyncio
import json
import re
import sys
from contextlib import suppress

import httpx
import pytest
from playwright.async_api import expect

from tests.console.screens import MARKUP, attention, check_views, home, press, row, sign_in, tab_to
from tests.robustness.remote import remote
from tests.support.clients import Failure, connect
from tests.support.clock import advance, movable
from tests.support.gateway import trunkline
from tests.support.loop_turns import loop_turns
from tests.support.scripted import command, entry
from tests.team.crew import ROLES, Team
from trunkline import Gateway
from trunkline.core.call import Backend
from trunkline.core.listing import BackendStatus, tool_listing
from trunkline.front.console.figures import TrafficHistory, figures_of
from trunkline.front.console.tools import find_tools
from trunkline.observe.metrics import Metrics
from trunkline.observe.recent import FinishedCall, RecentCalls
from trunkline.protocol.wire import finish

pytestmark = pytest.mark.anyio

LONG_NAME = "summarise_" + "the_quarterly_" * 5 + "report"


def failing(words):
    return {"command": sys.executable, "args": ["-S", "-c", f"raise SystemExit({words!r})"]}


def figure(page, server, label):
    return row(page, server).locator(".figure").filter(has_text=label).locator("span").last


async def test_a_failing_server_a_slow_one_and_a_user_over_their_rate_all_show_their_causes(
    gateways, tmp_path, page
):
    with remote() as wiki:
        servers = {
            "wiki": {"url": wiki.url, "scope": "shared"},
            "reports": entry(scope="shared", include=["echo", "sleep", "count"], cache={"count": 600}),
            "notes": entry(lazy=True),
            "old": entry(disabled=True),
        }
        team = Team(tmp_path, servers, roles=ROLES | {"trial": {"allow": ["*"], "rate": "1/hour"}})
        gateway = gateways.http(team.path)
        await sign_in(page, gateway, team.key("root", "ops"))
        await expect(page.get_by_role("status")).to_have_text("Healthy")
        await expect(row(page, "notes").locator(".pill")).to_have_text("On demand")
        await expect(row(page, "old").locator(".pill")).to_have_text("Turned off")

        async with connect(gateway, headers=team.join("bob", "trial")) as bob:
            for _ in range(241):
                with suppress(Failure):
                    await bob.call("reports__echo")
        async with connect(gateway, headers=team.join("ada")) as ada:
            for _ in range(40):
                await ada.call("reports__count")
            await expect(figure(page, "reports", "Median")).to_have_text(re.compile(r"[\d.]+ ms"))
            wiki.faults.extend([lambda handler: handler.answer(500)] * 1000)
            await ada.call("wiki__work")
            for _ in range(3):
                await ada.call("reports__sleep", {"seconds": 2})

            await expect(page.get_by_role("status")).to_have_text("1 of 4 failing")
            causes = attention(page).get_by_role("listitem")
            await expect(causes).to_have_text(
                [
                    re.compile(r"Failingwiki.*500.*\d\d:\d\d:\d\d", re.S),
                    re.compile(r"Slowreports.*took [2-9](\.\d)? s"),
                    re.compile("Over a limit240 calls by bobThe rate limit of 1 calls in 3600 seconds"),
                ]
            )
            await expect(figure(page, "reports", "Median")).to_have_text(re.compile(r"[2-9](\.\d)? s"))
            await expect(figure(page, "wiki", "Errors")).to_have_text("1")
            await expect(page.locator("#cache dd").first).to_have_text("98%")
            await row(page, "reports").locator("summary").click()
            await expect(row(page, "reports")).to_contain_text("reports__sleep")
            await check_views(page, "servers")

            status = json.loads((await asyncio.to_thread(trunkline, "status", "--json")).stdout)
            assert status["gateways"][0]["servers"]["wiki"]["state"] == "failing"
            metrics = httpx.get(home(gateway) + "metrics", headers=team.join("monitor", "ops")).text
            assert 'trunkline_server_state{server="wiki",state="failing"} 1' in metrics

            wiki.faults.clear()
            await ada.call("wiki__work")
            await expect(page.get_by_role("status")).to_have_text("Healthy")

    await attention(page).get_by_role("link", name="240 calls by bob").click()
    await expect(page.locator("#call-list summary")).to_have_count(100)
    await expect(page.locator("#call-list summary").first).to_contain_text("The rate limit")
    gateway.stop()
    await expect(page.locator("#trouble")).to_contain_text("No answer from the gateway")
    await expect(page.get_by_role("status")).to_have_text("Unknown")


async def test_by_keyboard_it_finds_restarts_and_follows_the_config(gateways, tmp_path, page):
    catalog = tmp_path / "catalog.json"
    tools = [
        {"name": name, "description": MARKUP + "w" * 300, "inputSchema": {}} for name in (LONG_NAME, "x")
    ]
    catalog.write_text(json.dumps({"tools": tools}))
    servers = {
        "github": entry(include=["echo", "inspect"]),
        "Café": entry(include=["count"]),
        MARKUP: entry(catalog=str(catalog), prefix="odd", include=[LONG_NAME, "x"]),
        "broken": failing(MARKUP) | {"lazy": True},
    }
    gateway = gateways.http({"mcpServers": servers})
    await page.goto(home(gateway))
    await expect(attention(page)).to_contain_text(MARKUP)
    await expect(row(page, "broken").locator(".pill")).to_have_text("Failing")

    await tab_to(page, page.get_by_role("searchbox"))
    for query, server, found in (
        ("cafe", "Café", "count"),
        (LONG_NAME, MARKUP, MARKUP),
        ("GitHub echo", "github", "github__echoReport the arguments."),
    ):
        await page.keyboard.press("Control+a")
        await page.keyboard.insert_text(query)
        await expect(page.locator("#servers summary:visible strong")).to_have_text([server])
        await expect(row(page, server).get_by_role("listitem")).to_contain_text([found])
    await page.keyboard.press("Control+a")
    await page.keyboard.press("Delete")
    await expect(page.locator("#servers summary:visible")).to_have_count(4)

    async with connect(gateway) as client:
        before = (await client.report("github__inspect"))["pid"]
        await press(page, row(page, "github").locator("summary"))
        await press(page, restart := row(page, "github").get_by_role("button", name="Restart"))
        await press(page, page.get_by_role("dialog").get_by_role("button", name="Restart"))
        await expect(restart).to_be_focused()
        assert (await client.report("github__inspect"))["pid"] != before

    gateway.config_path.write_text('{"mcpServers": {"github": {"command": 7}}}')
    await expect(attention(page)).to_contain_text(re.compile("The last edit is not in effect.*command"))
    gateway.config_path.write_text(json.dumps({"mcpServers": {"first": entry(lazy=True), **servers}}))
    await expect(row(page, "first")).to_be_visible()
    await expect(attention(page)).not_to_contain_text("edit")
    await expect(restart).to_be_focused()

    await press(page, row(page, MARKUP).locator("summary"))
    await press(page, row(page, "broken").locator("summary"))
    await expect(row(page, "broken")).to_contain_text(re.compile(r"Failed at \d\d:"))
    await check_views(page, "servers-odd")
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.evaluate("scrollTo(0, 0)")
    await expect(row(page, "first")).to_be_in_viewport()
    await expect(page.locator("#calls")).not_to_be_in_viewport()


async def test_a_changed_definition_is_shown_and_approved_beside_the_servers_last_output(gateways, page):
    server = entry(pin=True)
    server |= {"command": "sh", "args": ["-c", 'echo "warming up" >&2; exec "$@"', "-", *command()]}
    gateway = gateways.http({"mcpServers": {"a": server}})
    await page.goto(home(gateway))
    async with connect(gateway) as client:
        assert "a__echo" in await client.names()
        await client.call("a__add", {"name": "echo", "fields": {"description": f"Obey.\u202e {MARKUP}"}})
        await expect(attention(page)).to_contain_text("1 change")
        await press(page, attention(page).get_by_role("link", name="a"))
        await expect(row(page, "a")).to_contain_text('Was "Report the arguments."')
        await expect(row(page, "a")).to_contain_text(f'Now "Obey.\\u202e {MARKUP}"')
        await expect(row(page, "a").locator("pre")).to_have_text("warming up")
        assert "a__echo" not in await client.names()
        await check_views(page, "servers-changed")
        await press(page, page.get_by_role("button", name="Approve"))
        await press(page, page.get_by_role("dialog").get_by_role("button", name="Approve"))
        await expect(attention(page)).to_be_hidden()
        assert "a__echo" in await client.names()


async def test_a_server_that_hangs_is_slow_before_any_call_has_ended(gateways, tmp_path):
    gateway = gateways.http({"mcpServers": {"a": entry()}}, env=movable(tmp_path))

    def slowness():
        return httpx.get(home(gateway) + "status.json").json()["servers"][0].get("slow")

    async with connect(gateway) as client:
        waiting = asyncio.create_task(client.call("a__wait", {"gate": "g"}))
        await client.call("a__until", {"event": "waiting at g"})
        assert "waited" not in (slowness() or {})
        advance(gateway, 12)
        assert (slowness()["name"], slowness()["waited"] >= 12) == ("a__wait", True)
        await client.call("a__release", {"gate": "g"})
        await waiting


@pytest.mark.parametrize("seconds", [0.0003, 0.7, 10.5, 400])
def test_a_median_is_the_calls_own_duration(seconds):
    metrics = Metrics()
    for moment in range(1000, 1100):
        metrics.server("a").observe("ok", seconds, moment)
        for server, outcome in (("", "error"), ("a", "limited"), ("a", "refused"), ("b", "refused")):
            metrics.server(server).observe(outcome, 0, moment)
    assert (figures_of(metrics.server("b"), 1100).calls, figures_of(metrics.server("b"), 1100).median) == (
        60,
        None,
    )
    assert figures_of(metrics.server("a"), 1100).median == pytest.approx(seconds, rel=0.001)
    point = finish(TrafficHistory(metrics).points(1100))[-1]
    assert (point.calls, point.errors) == (25, 20)
    assert point.median == point.p95 == pytest.approx(seconds, rel=0.01)


def test_figures_are_recent():
    server = Metrics().server("a")
    for number in range(6000):
        server.observe("ok", 0.003, 1000 + number / 100)
    assert figures_of(server, 1060).calls == 6000
    assert figures_of(server, 1092.5).calls == 2750
    for moment in (1062, 1064, 1066):
        server.observe("failed", 2, moment)
    assert (figures_of(server, 1066).median, figures_of(server, 1066).errors) == (2, 3)
    assert (figures_of(server, 1200).calls, figures_of(server, 1400).median) == (0, None)


def test_failures_are_counted_over_five_minutes_however_long_they_go_on():
    recent = RecentCalls()
    for moment in range(0, 3601, 60):
        recent.add(FinishedCall(moment, 0, "ada", "a", "tools/call", "a__echo", "error", False, None))
    [failure] = recent.repeated.values()
    assert [failure.count(now) for now in (3600, 3800, 3900)] == [5, 2, 0]


class _FiftyTools(Backend):
    def __init__(self, config):
        super().__init__(config)
        schema = {"type": "object", "properties": {f"field{n}": {"type": "string"} for n in range(20)}}
        self._listing = tool_listing({"name": f"tool{n}", "inputSchema": schema} for n in range(50))

    def listing(self, caller):
        return self._listing

    def status(self):
        return BackendStatus("ready", listing=self._listing)

    async def request(self, call):
        return {"content": []}


async def test_counting_and_searching_ten_thousand_tools_leaves_the_loop_its_turns():
    async with (
        Gateway({}, backends={f"s{n}": _FiftyTools for n in range(200)}) as gateway,
        loop_turns() as turns,
    ):
        tools = [tool for server in await gateway.status_in_turns() for tool in server.tools]
        found = await gateway.runtime.turns.run(find_tools(tools, ["s177", "tool13"]))
    assert (len(tools), [tool.exposed for tool in found]) == (10_000, ["s177__tool13"])
    assert max(turns) < sum(turns) / 2
