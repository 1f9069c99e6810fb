import asyncio
import shutil
import subprocess
import sys
import time

import pytest

from tests.support.polling import eventually
from trunkline.config.models import OAuthConfig
from trunkline.protocol.errors import NotDelivered
from trunkline.upstream.oauth.login import Login, LoginFolder
from trunkline.util import clock

pytestmark = pytest.mark.anyio


def holder(identity, header):
    return identity.access_tokens[header.removeprefix("Bearer ")].subject


def in_a_new_process(url):
    """Return the header that it sends, and whether it has imported the SDK for that."""
    code = f"""
import asyncio, sys
from trunkline.upstream.oauth.login import Login
print(asyncio.run(Login("docs", {url!r}).authorization()), "mcp" in sys.modules)
"""
    header, imported = subprocess.check_output([sys.executable, "-c", code], text=True).rsplit(maxsplit=1)
    return header, imported == "True"


def test_the_sdk_is_imported_only_when_no_process_has_left_a_good_token(identity, config, log_in):
    assert in_a_new_process(identity.url) == ("None", False)
    log_in(config)
    [token] = identity.access_tokens
    assert in_a_new_process(identity.url) == (f"Bearer {token}", False)
    copy = LoginFolder("docs", identity.url).access_token
    assert token not in copy.read_text()

    copy.write_bytes(b"\xff damaged")
    assert in_a_new_process(identity.url) == (f"Bearer {token}", True)
    assert in_a_new_process(identity.url) == (f"Bearer {token}", False)


async def test_a_token_is_not_sent_once_the_settings_name_another_issuer(identity, config, log_in):
    log_in(config)
    with pytest.raises(NotDelivered, match="trunkline login docs"):
        await Login("docs", identity.url, oauth=OAuthConfig(issuer="http://127.0.0.1:9")).authorization()


async def test_a_login_serves_only_its_server_and_url(identity, config, log_in):
    log_in(config)
    assert holder(identity, await Login("docs", identity.url).authorization()) == "alice"
    assert await Login("docs", identity.url + "/other").authorization() is None
    with pytest.raises(NotDelivered, match="trunkline login 'my docs'"):
        await Login("my docs", identity.url).renew(None)


async def test_all_callers_of_all_gateways_share_one_refresh(identity, config, log_in):
    log_in(config)
    logins = [Login("docs", identity.url) for _ in range(3)]
    [old] = {await login.authorization() for login in logins}
    identity.access_tokens.clear()

    [new] = set(await asyncio.gather(*(login.renew(old) for login in logins * 10)))

    assert holder(identity, new) == "alice"
    assert await logins[0].renew(old) == await logins[1].authorization() == new
    assert identity.refreshes == 1


async def test_an_expired_token_is_refreshed_before_use(identity, config, log_in):
    identity.lifetime = 1
    log_in(config)
    login = Login("docs", identity.url)
    old = await login.authorization()
    # The SDK goes by the system's clock.
    end, identity.lifetime, identity.refreshes = time.time() + 1, 3600, 0
    await eventually(lambda: time.time() > end)
    [new] = set(await asyncio.gather(*(login.authorization() for _ in range(20))))
    assert new != old
    assert holder(identity, new) == "alice"
    assert identity.refreshes == 1


async def test_a_refresh_is_kept_when_its_caller_gives_up(identity, config, log_in):
    log_in(config)
    login = Login("docs", identity.url)
    old = await login.authorization()
    caller = asyncio.create_task(login.renew(old))
    loop, exchange = asyncio.get_running_loop(), identity.exchange_refresh_token

    def cancel_then_exchange(*arguments):
        loop.call_soon_threadsafe(caller.cancel)
        return exchange(*arguments)

    identity.exchange_refresh_token = cancel_then_exchange
    with pytest.raises(asyncio.CancelledError):
        await caller

    assert await login.renew(old) != old
    assert identity.refreshes == 1


async def test_another_login_and_a_removed_one_are_noticed(identity, config, log_in):
    login = Login("docs", identity.url)
    assert await login.authorization() is None
    for identity.person in ("alice", "bob"):
        log_in(config)
        clock.advance(11)
        assert holder(identity, await login.authorization()) == identity.person
    shutil.rmtree(LoginFolder("docs", identity.url).path)
    clock.advance(11)
    assert await login.authorization() is None


async def test_an_outage_does_not_ask_for_a_new_login(identity, config, log_in):
    log_in(config)
    login = Login("docs", identity.url)
    old = await login.authorization()
    identity.stop()
    with pytest.raises(NotDelivered, match="try again later"):
        await login.renew(old)
    assert await login.authorization() == old
