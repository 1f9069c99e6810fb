import asyncio
from contextlib import suppress

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from tests.backends.running import answer, refusal
from tests.support.gateway import trunkline
from tests.support.polling import eventually

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("protocol", ["legacy", "modern"])
async def test_concurrent_calls_on_two_gateways_cause_one_refresh(
    protocol, identity, config, log_in, gateways
):
    config["mcpServers"]["docs"]["protocol"] = protocol
    log_in(config)
    one, other = gateways.http(config), gateways.http(config)
    async with Client(one.url) as first, Client(other.url) as second:
        assert await answer(first, "docs__whoami") == await answer(second, "docs__whoami") == "alice"
        [revoked] = identity.access_tokens
        identity.access_tokens.clear()

        answers = await asyncio.gather(*(answer(client, "docs__whoami") for client in [first, second] * 10))

    assert answers == ["alice"] * 20
    assert identity.refreshes == 1
    for token in (revoked, *identity.access_tokens, *identity.refresh_tokens):
        assert token not in one.log + other.log


async def test_a_revoked_login_names_the_command_and_a_new_one_needs_no_restart(
    identity, config, log_in, gateways
):
    log_in(config)
    async with Client(gateways.http(config).url) as client:
        assert await answer(client, "docs__whoami") == "alice"
        identity.access_tokens.clear()
        identity.refresh_tokens.clear()
        assert "trunkline login docs" in await refusal(client, "docs__whoami")

        log_in(config)

        assert await eventually(lambda: who_is_logged_in(client), 60) == "alice"


async def test_a_login_as_someone_else_gets_nothing_cached_for_the_first(identity, config, log_in, gateways):
    config["mcpServers"]["docs"]["cache"] = {"whoami": 600}
    log_in(config)
    async with Client(gateways.http(config).url) as client:
        assert await answer(client, "docs__whoami") == "alice"
        identity.person = "bob"
        log_in(config)
        assert await answer(client, "docs__whoami") == "bob"


async def test_a_first_login_reaches_a_running_gateway(config, log_in, gateways):
    gateway = gateways.http(config)
    gateway.wait_for_log("trunkline login docs")
    async with Client(gateway.url) as client:
        # Each failure doubles the pause before the next start.
        for _ in range(8):
            assert "trunkline login docs" in await refusal(client, "docs__whoami")
        log_in(config)
        assert "docs__whoami" in [tool.name for tool in (await client.list_tools()).tools]
        assert await answer(client, "docs__whoami") == "alice"


def test_check_names_the_command(config, gateways):
    ended = trunkline("check", "--config", gateways.write(config))
    assert ended.returncode == 1
    assert "trunkline login docs" in " ".join(ended.stdout.split())


async def test_one_persons_login_is_not_lent_to_a_teams_users(config, log_in, gateways):
    log_in(config)
    team = {**config, "auth": {"keys": "keys.json"}, "roles": {"all": {"allow": ["*"]}}}
    for scope, told in (("shared", "alice"), ("user", "401")):
        path = gateways.write({**team, "defaults": {"scope": scope}})
        key = trunkline("key", "add", f"bob-{scope}", "--role", "all", "--config", path).stdout.strip()
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60, trust_env=False)
        async with http, Client(streamable_http_client(gateways.http(path).url, http_client=http)) as client:
            assert told in (await client.call_tool("docs__whoami")).content[0].text
            assert bool((await client.list_tools()).tools) == (scope == "shared")


async def who_is_logged_in(client):
    with suppress(MCPError):
        if not (result := await client.call_tool("docs__whoami")).is_error:
            return result.content[0].text
    return None
