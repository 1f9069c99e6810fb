"""Who may use the console: `trunkline ui`, users without the admin role, and other sites."""

import asyncio
import os
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import httpx
import pytest
from playwright.async_api import expect

from tests.console.screens import go_to, home, row
from tests.support.clients import connect
from tests.support.clock import advance, movable, stopped
from tests.support.gateway import trunkline
from tests.support.handler import LoopbackServer
from tests.support.polling import eventually
from tests.support.scripted import entry
from tests.team.browser import chromium
from tests.team.crew import Team, bearer
from trunkline.access.key_admin import add_key, parse_expiry, remove_keys
from trunkline.access.keys import id_of
from trunkline.core.control import registrations

pytestmark = pytest.mark.anyio

ADMINS_ACTIONS = {
    "restart": {"server": "a"},
    "approve": {"server": "a", "ids": []},
    "add-key": {"user": "eve", "roles": ["ops"]},
    "revoke-user": {"user": "root"},
    "revoke-key": {"user": "root", "id": "any"},
}


async def new_link(*words):
    done = await asyncio.to_thread(trunkline, "ui", "--no-browser", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def browser_of(gateway, key):
    http = httpx.Client(base_url=home(gateway) + "console/")
    http.headers["X-CSRF-Token"] = http.get("session").json()["csrf"]
    http.post("signin", json={"secret": key}).raise_for_status()
    return http


async def test_a_call_without_a_timeout_is_slow_only_once_it_has_waited(gateways, tmp_path):
    gateway = gateways.stdio({"mcpServers": {"a": entry()}}, env=movable(tmp_path))
    async with connect(gateway) as client:
        await client.names()
        await eventually(registrations)
        base, _, token = (await new_link()).partition("#token=")
        with httpx.Client(base_url=base) as http, stopped(gateway):
            session = http.post("console/signin", json={"secret": token}).raise_for_status().json()
            http.headers.update(bearer(session["session"]))
            waiting = asyncio.create_task(client.call("a__wait", {"gate": "g"}))
            await client.call("a__until", {"event": "waiting at g"})
            advance(gateway, 12)
            assert http.get("status.json").json()["servers"][0]["slow"]["waited"] == pytest.approx(12, abs=1)
        await client.call("a__release", {"gate": "g"})
        await waiting


async def test_ui_opens_a_stdio_gateways_console_once(gateways, tmp_path, page):
    assert "No gateway is running" in trunkline("ui").stderr
    gateway = gateways.stdio({"mcpServers": {"a": entry()}}, env=movable(tmp_path))
    info = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "editor", "version": "1"},
    }
    gateway.send({"id": 1, "method": "initialize", "params": info})
    gateway.receive()
    await eventually(registrations)
    link = await new_link()
    base, _, token = link.partition("#token=")
    assert httpx.get(base + "status.json").status_code == 401
    assert httpx.get(base + "status.json", headers=bearer(token)).status_code == 401
    assert httpx.get(base, headers={"Host": "rebound.example"}).status_code == 421
    assert httpx.post(base + "mcp", json={}).status_code == 404

    await page.goto(link)
    await expect(row(page, "a").locator(".pill")).to_have_text("Running")
    assert token not in page.url
    await page.goto(base + "#try?name=a__count")
    await page.reload()
    await page.get_by_role("button", name="Run").click()
    await expect(page.get_by_role("region", name="Result")).to_contain_text("OK")
    await go_to(page, "Activity")
    await expect(page.locator("#call-list")).to_contain_text("a__count")
    await go_to(page, "You")
    await expect(page.get_by_role("region", name="Your tools")).to_contain_text("a__echo")

    second = await page.context.new_page()
    await second.goto(link)
    await expect(second.locator("#refusal")).to_contain_text("used already")
    late = (await new_link()).partition("#token=")[2]
    advance(gateway, 121)
    assert httpx.post(base + "console/signin", json={"secret": late}).status_code == 403

    other = gateways.http({"mcpServers": {}})
    await eventually(lambda: len(registrations()) == 2)
    assert f"--pid {other.process.pid}" in trunkline("ui").stderr
    assert (await new_link("--config", gateway.config_path)).startswith(base)
    assert not (await new_link("--pid", other.process.pid)).startswith(base)
    gateway.process.stdin.close()
    assert await asyncio.to_thread(gateway.process.wait, 30) == 0


_SIGN_IN_AS_NOBODY = """
import httpx, os, sys
http = httpx.Client(headers={"Connection": "close"})
http.get(sys.argv[1])  # Loads all modules while they can be read.
os.setuid(65534)
print(http.post(sys.argv[1] + "console/signin", json={"secret": sys.argv[2]}).status_code)
"""


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs a second Linux account")
async def test_the_link_on_a_browsers_command_line_is_of_no_use_to_another_account(
    gateways, tmp_path, monkeypatch
):
    def as_nobody(link):
        command = [sys.executable, "-c", _SIGN_IN_AS_NOBODY, *link.strip().split("#token=")]
        return int(subprocess.check_output(command))

    gateways.http({"mcpServers": {}})
    await eventually(registrations)
    monkeypatch.setenv("BROWSER", "echo %s")
    printed, opened = (await asyncio.to_thread(trunkline, "ui")).stdout.split()
    assert (as_nobody(opened), as_nobody(printed)) == (403, 200)
    base, token = opened.split("#token=")
    assert httpx.post(base + "console/signin", json={"secret": token}).status_code == 200


def test_a_user_takes_no_admins_action_and_a_header_or_a_cookie_alone_takes_none(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry(lazy=True)}, roles={"dev": {}, "ops": {"admin": True}})
    gateway, root_key, ada_key = gateways.http(team.path), team.key("root", "ops"), team.key("ada")
    ada, root, keys = browser_of(gateway, ada_key), browser_of(gateway, root_key), team.keys_path.read_text()
    for path in ("../status.json", "server?name=a", "changes?name=a", "matches", "people"):
        assert (ada.get(path).status_code, root.get(path).status_code) == (403, 200)
    for path, body in ADMINS_ACTIONS.items():
        assert ada.post(path, json=body).status_code == 403
        assert httpx.post(root.base_url.join(path), json=body, headers=bearer(root_key)).status_code == 401
        for header in (
            {"X-CSRF-Token": ""},
            {"Sec-Fetch-Site": "same-site"},
            {"Origin": "http://localhost:1"},
        ):
            assert root.post(path, json=body, headers=header).status_code == 403
        assert root.post(path, data=body).status_code == 415
        assert root.post(path, json=[]).status_code == 400
    assert ada.post("add-own-key", json={}).status_code == 403
    assert ada.post("revoke-key", json={"user": "ada", "id": id_of(root_key.encode())}).status_code == 404
    assert "Unknown tool" in ada.post("run", json={"name": "a__echo", "arguments": {}}).text
    assert ada.get("tools").json()["tools"] == []
    assert [key["id"] for key in ada.get("person").json()["keys"]] == [id_of(ada_key.encode())]
    assert team.keys_path.read_text() == keys

    # A load balancer keeps a browser on the replica of its user's clients.
    by_key = httpx.get(home(gateway) + "affinity", headers=bearer(ada_key))
    assert ada.get("../affinity").headers["trunkline-affinity"] == by_key.headers["trunkline-affinity"]


def test_under_serve_toolset_it_shows_and_runs_nothing_else(gateways):
    config = {
        "mcpServers": {"a": entry()},
        "toolsets": {"few": {"allow": ["a__echo"], "discovery": "search"}},
    }
    gateway = gateways.stdio(config, "--toolset", "few", "--http", "0")
    with httpx.Client(
        base_url=gateway.wait_for_log(r"Listening on (\S+)mcp")[1] + "console/", timeout=30
    ) as http:
        assert "result" in http.post("run", json={"name": "a__echo", "arguments": {}}).json()
        assert "Unknown tool" in http.post("run", json={"name": "a__count", "arguments": {}}).text
        assert [tool["name"] for tool in http.get("tools").json()["tools"]] == ["a__echo"]
        assert http.get("tool?name=a__count").status_code == 404


async def test_a_sign_in_is_audited_with_its_credential(gateways, tmp_path):
    team = Team(tmp_path)
    browser_of(gateways.http(team.path), key := team.key("ada"))
    await eventually(registrations)
    base, _, token = (await new_link()).partition("#token=")
    for status in (200, 403):
        assert httpx.post(base + "console/signin", json={"secret": token}).status_code == status
    assert [(line["method"], line.get("credential")) for line in await team.audited(3)] == [
        ("signIn", id_of(key.encode())),
        ("signIn", "ui"),
        ("authenticate", None),
    ]


@pytest.mark.parametrize("ending", ["expired", "revoked"])
async def test_the_end_of_a_key_ends_its_console_and_its_running_call(gateways, tmp_path, ending):
    # Nothing else may end the call: neither a timeout, nor the end of the user's last key.
    team = Team(tmp_path, {"a": entry(scope="shared", timeout=3600)})
    team.key("ada")
    gateway = gateways.http(team.path, env=movable(tmp_path))
    gateway.wait_for_log("a: ready")
    key = add_key(team.config, "ada", ["dev"], expires=parse_expiry("10m"))
    ada, root = browser_of(gateway, key), browser_of(gateway, team.key("root", "ops"))
    body = {"name": "a__wait", "arguments": {"gate": "g"}}
    running = asyncio.create_task(asyncio.to_thread(ada.post, "run", json=body, timeout=30))
    await eventually(lambda: root.get("server?name=a").json()["inFlight"])
    if ending == "expired":
        advance(gateway, 601)
    else:
        remove_keys(team.config, "ada", id_of(key.encode()))
    assert "Sign in first" in (await running).text
    assert {ada.get(path).status_code for path in ("activity", "tools", "person")} == {401}
    assert ada.post("run", json=body).status_code == 401


def test_a_flood_of_sign_ins_is_limited_and_shuts_out_no_other_address(gateways, tmp_path):
    team = Team(tmp_path)
    gateway = gateways.http(team.path, env=movable(tmp_path))
    http = browser_of(gateway, key := team.key("ada"))
    with stopped(gateway):
        assert any(http.post("signin", json={"secret": "wrong"}).status_code == 429 for _ in range(1000))
    assert http.get("person").status_code == 200
    elsewhere = {"X-Forwarded-For": "192.0.2.7"}
    assert http.post("signin", json={"secret": key}, headers=elsewhere).status_code == 200


class _EmptyPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


async def test_another_site_cannot_make_it_act_even_one_that_may_use_mcp(gateways):
    with LoopbackServer(_EmptyPage) as site:
        gateway = gateways.http({"mcpServers": {"a": entry()}, "origins": [site.origin]})
        async with chromium() as browser:
            page = await browser.new_page()
            await page.goto(site.origin)
            statuses = await page.evaluate(
                """async (base) => {
                    const post = {method: "POST", body: '{"name": "a__count", "arguments": {}}'};
                    const json = {...post, headers: {"Content-Type": "application/json"}};
                    const asked = [["console/run", json], ["console/run", post], ["status.json"]];
                    const status = async ([path, how]) => (await fetch(base + path, how)).status;
                    return Promise.all(asked.map(status));
                }""",
                home(gateway),
            )
    assert statuses == [403, 403, 403]
    assert httpx.get(home(gateway) + "console/activity").json()["calls"] == []
    assert re.search("frame-ancestors 'none'", httpx.get(home(gateway)).headers["content-security-policy"])
