import httpx
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth

from tests.support.programs import free_port
from tests.support.scripted import entry
from tests.team.crew import Team

pytestmark = pytest.mark.anyio


async def visit(url):
    """Do what the browser of someone who is signed in does."""
    async with httpx.AsyncClient(follow_redirects=True) as browser:
        await browser.get(url)


@pytest.mark.parametrize(
    ("mode", "audience", "endpoint", "tool"),
    [
        ("legacy", "/mcp", "/mcp", "a__inspect"),
        ("2026-07-28", "/mcp", "/mcp", "a__inspect"),
        ("auto", "", "/mcp", "a__inspect"),
        ("auto", "", "/servers/a/mcp", "inspect"),
        ("auto", "/mcp", "/servers/a/mcp", "inspect"),
    ],
)
async def test_the_sdk_finds_the_login_by_itself(
    gateways, tmp_path, provider, mode, audience, endpoint, tool
):
    port = free_port()
    origin = f"http://127.0.0.1:{port}"
    jwt = {**provider.config, "audience": origin + audience, "scopes": ["mcp", "groups"]}
    team = Team(tmp_path, {"a": entry(env={"WHO": "${user}"})}, auth={"jwt": jwt})
    gateways.http(team.path, port)
    provider.person = ("grace", ["dev"])

    async with Client(origin + endpoint, mode=mode, auth=BrowserAuth("test", open_url=visit)) as client:
        result = await client.call_tool(tool, {"env": ["WHO"]})

    assert result.structured_content["env"] == {"WHO": "grace"}
    [login] = provider.logins.values()
    assert login["resource"] == origin + endpoint
    assert set(login["scope"].split()) == {"mcp", "groups"}
