"""Refreshing, leaving, being revoked, and outages."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import psutil
import pytest

from tests.signin.company import Company, error_of
from tests.support.clients import MODERN, connect
from tests.support.polling import eventually
from tests.support.scripted import entry, listening
from tests.support.signing_in import granted
from tests.team.crew import bearer
from tests.team.sse_stream import stream

pytestmark = pytest.mark.anyio
ENDED, LATER = (400, "invalid_grant"), (503, "temporarily_unavailable")


def replicated(gateways, provider, redis):
    settings = {"redis": redis.url, "publicUrl": "https://mcp.example.test"}
    return Company(gateways, provider, auth={"keys": "keys.json"}, replicas=2, **settings)


async def until_status(company, headers, status, replica=0):
    async def has_status():
        return await company.status(headers, replica=replica) == status

    await eventually(has_status)


async def test_codes_tokens_and_sign_ins_expire(gateways, provider):
    company = Company(gateways, provider, {"maxAge": 1000})
    app = company.app()
    tokens, code = await app.sign_in(), (await app.authorize())["code"]
    company.advance(61)
    assert error_of(await app.redeem(code)) == ENDED
    assert await company.status(tokens.headers) == 200

    company.advance(540)
    assert await company.status(tokens.headers) == 401
    tokens = granted(await app.refresh(tokens))
    assert await company.status(tokens.headers) == 200

    company.advance(400)
    assert await company.status(tokens.headers) == 401
    assert error_of(await app.refresh(tokens)) == ENDED


async def test_a_repeated_refresh_gets_the_same_tokens_and_a_late_one_ends_the_grant(company):
    app, other = company.app(), company.app()
    first, unrelated = await app.sign_in(), await other.sign_in()
    assert error_of(await other.refresh(first)) == ENDED
    second = granted(await app.refresh(first))
    company.advance(50)
    again = granted(await app.refresh(first))
    assert second["refresh_token"] == again["refresh_token"] != first["refresh_token"]
    assert await company.status(second.headers) == 200

    company.advance(11)
    assert error_of(await app.refresh(first)) == ENDED

    assert error_of(await app.refresh(second)) == ENDED
    assert [await company.status(each.headers) for each in (second, unrelated)] == [401, 200]
    assert (await other.http.send("POST", "/revoke", data={"token": unrelated["refresh_token"]})).is_success
    assert await company.status(unrelated.headers) == 401


async def test_each_refresh_asks_the_provider_and_takes_the_roles_it_names(company, provider):
    app = company.app()
    tokens = await app.sign_in()
    assert len(await company.tools(tokens.headers)) > 1
    provider.people["alice"] = {"roles": ["reader"]}
    tokens = granted(await app.refresh(tokens))
    assert await company.tools(tokens.headers) == ["a__inspect"]

    del provider.people["alice"]
    assert error_of(await app.refresh(tokens)) == ENDED
    assert await company.status(tokens.headers) == 401
    await company.recorded(user="alice", outcome="refused")

    provider.people["alice"] = {"roles": ["dev"]}
    assert await company.who((await app.sign_in()).headers) == "alice"
    assert await company.status(tokens.headers) == 401


async def test_a_stream_outlives_its_token_but_not_its_users_place_at_the_provider(company, provider):
    app, tokens = company.app(), await whole(company)
    other = await app.sign_in()
    async with stream(company.gateway, tokens.headers) as opened:
        end = asyncio.create_task(opened.data())
        company.advance(601)
        await eventually(lambda: provider.refreshes == 1)
        # This waits for the stream's own question to the provider.
        granted(await app.refresh(other))
        company.advance(2)
        assert await company.status(tokens.headers) == 401 and not end.done()
        del provider.people["alice"]
        company.advance(601)
        assert await end is None


async def whole(company, person=None):
    return await company.app().sign_in(person, resource=None)


async def test_replicas_share_every_step_refresh_once_and_outlast_a_restart(gateways, provider, redis):
    company = replicated(gateways, provider, redis)
    names = [f"user{number}" for number in range(4)]
    provider.people = {name: {"roles": ["dev"]} for name in names}
    # Each user has two clients, which share one refresh token of the provider's.
    apps = [(company.app(), name) for name in names for _ in range(2)]
    held = await asyncio.gather(*(app.sign_in(name) for app, name in apps))

    async def refresh_thrice(app, tokens):
        answers = [granted(each) for each in await asyncio.gather(*(app.refresh(tokens) for _ in range(3)))]
        assert len({each["refresh_token"] for each in answers}) == 1
        return answers[0]

    await refresh_thrice(apps[0][0], held[0])
    assert provider.refreshes == 1
    for _ in range(2):
        held = await asyncio.gather(
            *(refresh_thrice(app, each) for (app, _), each in zip(apps, held, strict=True))
        )
    redis.stop()
    redis.start()
    company.restart()

    for (app, _), tokens in zip(apps, held, strict=True):
        granted(await app.refresh(tokens))
    assert [await company.who(held[0].headers), await company.who(held[-1].headers, 1)] == ["user0", "user3"]
    stored = b"".join(redis.client().mget(redis.client().keys("trunkline:store:*")))
    assert not any(token.encode() in stored for token in (*provider.refresh_tokens, *provider.access_tokens))


async def test_a_duplicate_refresh_never_asks_the_provider_again(gateways, provider, redis):
    app = replicated(gateways, provider, redis).app()
    tokens = await app.sign_in("alice")

    async def repeat_until_answered(tokens):
        sent = [asyncio.create_task(app.refresh(tokens))]
        while not sent[0].done() and len(sent) < 12:
            await asyncio.wait(sent[:1], timeout=0.002)
            sent.append(asyncio.create_task(app.refresh(tokens)))
        first, *_ = map(granted, await asyncio.gather(*sent))
        return first

    for number in range(1, 9):
        tokens = await repeat_until_answered(tokens)
        assert provider.refreshes == number


async def test_revoking_a_user_ends_all_they_have_on_every_replica(gateways, provider, redis):
    company = replicated(gateways, provider, redis)
    provider.people["bob"] = {"roles": ["dev"]}
    app, admin = company.app(), company.join("root", "ops")
    for revoke in ("command", "route"):
        alice, bob = await app.sign_in("alice", resource=None), await whole(company, "bob")
        async with connect(company.replicas[1], MODERN, headers=alice.headers) as client:
            process = psutil.Process((await client.report("a__inspect"))["pid"])
        async with (
            stream(company.replicas[0], alice.headers) as one,
            stream(company.replicas[1], alice.headers) as two,
        ):
            if revoke == "command":
                assert company.command("key", "revoke", "alice").returncode == 0
            else:
                for headers, status in ((company.join("dana", "dev"), 403), (admin, 200)):
                    assert (
                        await app.http.send("POST", "/users/revoke?user=alice", headers)
                    ).status_code == status
            assert [await one.data(), await two.data()] == [None, None]
        await eventually(lambda process=process: not process.is_running())
        assert [await company.status(alice.headers, replica=each) for each in (0, 1)] == [401, 401]
        assert error_of(await app.refresh(alice)) == ENDED
        assert redis.client().keys("*/user/alice/*") == []
        assert await company.status(bob.headers) == 200
    await company.recorded(user="root", method="user/revoke", name="alice")
    assert "no sign-in" in company.command("key", "revoke", "alicia").stderr


async def test_one_client_is_revoked_by_the_id_in_the_audit_trail_and_no_token_reaches_a_server(
    gateways, provider
):
    with listening("http") as url:
        company = Company(gateways, provider, servers={"a": {"url": url}})
        lost, kept = await company.app().sign_in(), await company.app().sign_in()
        async with connect(company.gateway, headers=lost.headers) as client:
            seen = await client.report("a__inspect")
    assert seen["headers"] and not any(each in str(seen) for each in ("tla_", *provider.access_tokens))
    await company.recorded(method="tools/call")
    [id] = [line["credential"] for line in company.trail() if line["method"] == "tools/call"]

    assert company.command("key", "revoke", "alice", "--id", id).returncode == 0

    await until_status(company, lost.headers, 401)
    assert await company.status(kept.headers) == 200


async def test_a_revoked_users_jwt_is_refused_and_a_later_one_is_not(gateways, provider):
    jwt = {"issuer": provider.issuer, "audience": "mcp", "jwksUrl": f"{provider.issuer}/jwks"}
    company, claims = Company(gateways, None, auth={"jwt": jwt}), {"aud": "mcp", "sub": "alice"}
    old = bearer(provider.sign(claims))
    assert await company.status(old) == 200

    assert company.command("key", "revoke", "alice").returncode == 0

    await until_status(company, old, 401)
    assert await company.status(bearer(provider.sign(claims))) == 200


async def test_a_name_passes_to_another_account_only_after_a_revocation(gateways, provider):
    company = Company(gateways, provider, {"userClaim": "email"})
    provider.people = {name: {"email": "sam@example.test", "roles": ["dev"]} for name in ("first", "second")}
    former = await company.app().sign_in("first")
    assert "key revoke" in (await company.app().authorize("second"))["error_description"]
    assert await company.status(former.headers) == 200

    assert company.command("key", "revoke", "sam@example.test").returncode == 0
    await until_status(company, former.headers, 401)
    assert await company.status((await company.app().sign_in("second")).headers) == 200
    assert await company.status(former.headers) == 401


async def test_an_outage_of_the_provider_signs_nobody_out(company, provider):
    app = company.app()
    tokens = await app.sign_in()
    for outage in (
        (503, {"error": "invalid_grant"}),
        (429, {}),
        (401, {"error": "invalid_client"}),
        (200, "<p>"),
    ):
        provider.outage = outage
        assert error_of(await app.refresh(tokens)) == LATER
    assert await company.status(tokens.headers) == 200

    provider.outage = None
    company.advance(1800)
    assert await company.status(granted(await app.refresh(tokens)).headers) == 200


async def test_an_outage_of_the_store_signs_nobody_out_even_amid_a_refresh(gateways, provider, redis):
    company = Company(gateways, provider, redis=redis.url)
    app = company.app()
    tokens = await app.sign_in()
    # The provider has then replaced its refresh token, and the new one cannot be stored.
    provider.before_refresh = redis.stop
    interrupted = asyncio.create_task(app.refresh(tokens))
    await eventually(lambda: redis.process.poll() is not None)
    provider.before_refresh = lambda: None

    assert error_of(await app.refresh(tokens)) == LATER
    assert await company.who(tokens.headers) == "alice"

    redis.start()

    async def final_answer():
        return error_of(answer := await app.refresh(tokens)) != LATER and answer

    if error_of(answer := await interrupted) == LATER:
        answer = await eventually(final_answer)
    granted(await app.refresh(granted(answer)))


async def test_a_refresh_whose_last_write_fails_still_gives_tokens_that_work(company, home):
    app = company.app()
    tokens = await app.sign_in()
    with closing(sqlite3.connect(home / "trunkline" / "store.sqlite", isolation_level=None)) as file:
        file.execute(
            "CREATE TRIGGER full BEFORE INSERT ON entries WHEN NEW.key LIKE '%/credential/%' "
            "BEGIN SELECT RAISE(FAIL, 'the disk is full'); END"
        )
        tokens = granted(await app.refresh(tokens))
        file.execute("DROP TRIGGER full")
    company.advance(601)
    assert await company.status(granted(await app.refresh(tokens)).headers) == 200


async def test_sign_in_is_turned_on_and_tightened_by_an_edit_behind_a_proxys_path(gateways, provider):
    company = Company(
        gateways, None, auth={"keys": "keys.json"}, publicUrl="https://example.test/gateway/mcp"
    )
    company.url = "https://example.test/gateway"

    async def edit(count, **changes):
        company.change(auth={"signIn": provider.settings | changes})
        await eventually(lambda: company.gateway.log.count("Applied the new config") == count)

    await edit(1)
    app = company.app()
    metadata = await app.http.get("/.well-known/oauth-authorization-server/gateway")
    assert metadata.json()["issuer"] == company.url
    tokens = await app.sign_in()
    await edit(2, rolesClaim="groups", defaultRoles=["dev"])
    assert await company.who((tokens := granted(await app.refresh(tokens))).headers) == "alice"

    await edit(3, require={"department": "research"})
    assert error_of(await app.refresh(tokens)) == ENDED


async def test_one_machine_keeps_sign_ins_encrypted_through_a_restart_and_apart_from_other_gateways(
    company, gateways, provider, home
):
    app = company.app()
    tokens = await app.sign_in()
    company.restart()
    assert await company.who(granted(await app.refresh(tokens)).headers) == "alice"

    files = list((home / "trunkline").glob("store.sqlite*"))
    stored = b"".join(file.read_bytes() for file in files)
    assert b"user/alice" in stored and b"refresh-" not in stored and b"access-" not in stored
    assert all(file.stat().st_mode & 0o077 == 0 for file in files if file.stat().st_size)

    company.gateway.stop()
    gateways.http(company.settings, company.url.removeprefix("http://"))
    assert await company.status(tokens.headers) == 401


@pytest.mark.parametrize("in_redis", [False, True])
async def test_the_next_holder_of_a_revoked_name_gets_none_of_its_cached_results(
    gateways, provider, request, in_redis
):
    servers = {"a": entry(cache={"count": 600}), "b": entry(cache={"count": 600}, scope="shared")}
    settings = {"redis": request.getfixturevalue("redis").url} if in_redis else {}
    provider.people = {name: {"roles": ["ops"], "email": "ada@example.test"} for name in ("old", "new")}
    company = Company(gateways, provider, {"userClaim": "email"}, servers=servers, **settings)

    async def hits(tokens):
        async with connect(company.gateway, headers=tokens.headers) as client:
            results = [await client.call(f"{server}__count") for server in servers]
        return ["trunkline/cacheAgeMs" in result.get("_meta", {}) for result in results]

    tokens = await company.app().sign_in("old")
    assert [await hits(tokens), await hits(tokens)] == [[False, False], [True, True]]
    assert company.command("key", "revoke", "ada@example.test").returncode == 0
    await company.recorded(user="ada@example.test", method="revoked")
    assert await hits(await company.app().sign_in("new")) == [False, True]


async def test_a_provider_that_is_slow_to_rotate_a_token_signs_nobody_out(company, provider):
    app, answering = company.app(), threading.Event()
    tokens = await app.sign_in()
    provider.before_refresh = lambda: answering.wait(30)
    refreshing = asyncio.create_task(app.refresh(tokens))
    await eventually(lambda: provider.refreshes)
    company.advance(20)
    assert error_of(await refreshing) == LATER
    answering.set()
    await eventually(lambda: len(provider.access_tokens) == 2)
    assert await company.who(granted(await app.refresh(tokens)).headers) == "alice"
