"""Logins over SSH, by registered clients and from the last release; logging out; other grants."""

import asyncio
import os
import re
import subprocess
import threading

import httpx
import pytest
from mcp.client.oauth import AuthorizationServerMetadata, FileOAuthStore, OAuthApp, Tokens

from tests.support.gateway import TRUNKLINE, trunkline
from tests.support.oauth_server import OAuthServer
from tests.support.programs import free_port
from trunkline.config.models import OAuthConfig
from trunkline.protocol.errors import NotDelivered
from trunkline.upstream.oauth.login import Login, LoginFolder


@pytest.fixture
def server():
    with OAuthServer() as server:
        yield server


def config_of(server, **oauth):
    return {"mcpServers": {"docs": {"url": server.url, "oauth": oauth}}}


def call(gateways, config, tool="whoami"):
    ended = trunkline("call", f"docs__{tool}", "--config", gateways.write(config))
    return " ".join((ended.stdout + ended.stderr).split())


def stored(server):
    return (LoginFolder("docs", server.url).path / "oauth.sqlite3").read_bytes().decode("latin-1")


def test_a_login_over_ssh_and_logging_out(server, gateways):
    path = gateways.write(config_of(server))
    env = {k: v for k, v in os.environ.items() if k not in ("BROWSER", "DISPLAY")} | {"SSH_CONNECTION": "x"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*TRUNKLINE, "login", "docs", "--config", path], env=env, text=True, **pipes
    ) as login:
        url = next(line.strip() for line in login.stderr if line.startswith("http"))
        ends_on = httpx.get(url, trust_env=False).headers["location"]
        said, _ = login.communicate(f"not it\nhttp://[\n {ends_on} \n", timeout=60)
    assert "Logged in to docs" in said
    assert call(gateways, path) == "alice"
    assert not re.search("access-|refresh-", stored(server))

    assert "has revoked" in trunkline("logout", "docs", "--config", path).stdout

    assert not server.refresh_tokens
    assert not LoginFolder("docs", server.url).path.exists()
    assert "no login" in trunkline("logout", "docs", "--config", path).stdout


def test_a_registered_client_logs_in_and_asks_for_more_scope(server, gateways, log_in):
    port = free_port()
    server.clients["ours"], server.client_secrets["ours"] = [f"http://localhost:{port}/callback"], "hunter2"
    config = config_of(server, clientId="ours", clientSecret="hunter2", callbackPort=port)
    log_in(config)
    assert "needs more access; run `trunkline login docs" in call(gateways, config, "write")
    log_in(config)
    assert call(gateways, config, "write") == "alice"


def test_a_secret_goes_only_to_the_issuer_that_was_named_first(server, gateways):
    server.client_secrets["ours"], server.other_grant = "hunter2", lambda form: "robot"
    config = config_of(server, grant="client-credentials", clientId="ours", clientSecret="hunter2")
    assert call(gateways, config) == "robot"
    with OAuthServer() as other:
        server.named_issuer = other.issuer
        assert "oauth.issuer" in call(gateways, config)
        assert not other.token_requests


async def store_as_release_1(server):
    folder = LoginFolder("docs", server.url)
    app = OAuthApp("Trunkline", store=FileOAuthStore(folder.path, encryption_key=None))
    metadata = AuthorizationServerMetadata(issuer=server.issuer, token_endpoint=f"{server.issuer}/token")
    tokens = Tokens(access_token="access-old", refresh_token="refresh-old", authorization_server=metadata)
    await app.auth(server.url, user_id="trunkline").set_tokens(tokens)
    folder.mark_of_success.touch()
    server.refresh_tokens["refresh-old"] = "alice", "read"
    return Login("docs", server.url, oauth=OAuthConfig())


@pytest.mark.anyio
async def test_a_login_of_the_last_release_opens_and_is_encrypted(server):
    login = await store_as_release_1(server)
    assert "refresh-old" in stored(server)

    assert await login.authorization() == "Bearer access-old"

    assert "refresh-old" not in stored(server)
    assert (await login.renew("Bearer access-old")).split()[1] in server.access_tokens


@pytest.mark.anyio
async def test_a_store_that_takes_no_write_loses_no_login(server):
    login = await store_as_release_1(server)
    old = await login.authorization()
    # SQLite cannot make its journal, as on a full disk.
    journal = login.folder.path / "oauth.sqlite3-journal"
    journal.mkdir()
    with pytest.raises(NotDelivered, match="try again later"):
        await login.renew(old)
    assert not server.refreshes
    journal.rmdir()

    # This time the disk fills while the refresh is under way.
    server.before_refresh = lambda: (journal.mkdir(), threading.Timer(0.5, journal.rmdir).start())
    new = await asyncio.wait_for(login.renew(old), 30)

    assert await Login("docs", server.url).authorization() == new != old
    assert server.reuses == 0


@pytest.mark.anyio
async def test_a_refresh_that_the_store_has_lost_is_not_made_again(server):
    login = await store_as_release_1(server)
    old, file = await login.authorization(), login.folder.path / "oauth.sqlite3"
    before = file.read_bytes()
    new = await login.renew(old)

    file.write_bytes(before)

    assert await login.renew(old) == await Login("docs", server.url).authorization() == new
    assert server.reuses == 0
