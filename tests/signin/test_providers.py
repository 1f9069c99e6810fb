"""Stand-ins for Entra, Okta, Google and GitHub; the enterprise grant; configs that let anyone in."""

import asyncio
import time

import pytest

from tests.signin.company import Company, error_of
from tests.support.gateway import trunkline
from tests.support.providers import Entra, GitHub, Google, Okta, OpenId
from tests.support.signing_in import granted
from trunkline.config.errors import ConfigError
from trunkline.config.load import config_from
from trunkline.front.http.host_check import HostOriginCheck

pytestmark = pytest.mark.anyio
ENDED = (400, "invalid_grant")


async def is_turned_away(company, person):
    return (await company.app().authorize(person)).get("error") == "access_denied"


async def signs_in_and_refreshes(company, person, user):
    app = company.app()
    tokens = granted(await app.refresh(granted(await app.refresh(await app.sign_in(person)))))
    assert await company.who(tokens.headers) == user
    return app, tokens


async def test_entra(gateways):
    with Entra() as entra:
        entra.people = {
            "alice": {"groups": ["dev"], "email": "anyone@example.test"},
            "joiner": {"groups": [f"group-{number}" for number in range(201)]},
        }
        company = Company(gateways, entra, {"rolesClaim": "groups", "defaultRoles": ["reader"]})
        app, tokens = await signs_in_and_refreshes(company, "alice", "oid-alice")
        assert "app roles" in (await company.app().authorize("joiner"))["error_description"]

        entra.people["alice"] = {}
        assert await company.tools((tokens := granted(await app.refresh(tokens))).headers) == ["a__inspect"]
        entra.outage = 400, {"error": "interaction_required"}
        assert error_of(await app.refresh(tokens)) == ENDED


async def test_okta(gateways):
    with Okta() as okta:
        okta.people = {"alice": {"groups": ["Everyone", "dev"]}, "guest": {"groups": ["guests"]}}
        company = Company(gateways, okta, {"rolesClaim": "groups", "require": {"groups": ["dev", "ops"]}})
        app, tokens = await signs_in_and_refreshes(company, "alice", "alice")
        assert await is_turned_away(company, "guest")

        okta.people["alice"] = {}
        assert error_of(await app.refresh(tokens)) == ENDED


async def test_google(gateways):
    with Google() as google:
        google.people = {
            "1": {"email": "ada@example.test", "email_verified": True, "hd": "example.test"},
            # A personal account can have a company's address, but has no `hd`.
            "2": {"email": "ada@example.test", "email_verified": True},
            "3": {"email": "eve@other.test", "email_verified": True, "hd": "other.test"},
            "4": {"email": "ada@example.test", "email_verified": False, "hd": "example.test"},
        }
        settings = {"require": {"hd": "example.test"}, "userClaim": "email", "defaultRoles": ["dev"]}
        company = Company(gateways, google, settings)
        app, tokens = await signs_in_and_refreshes(company, "1", "ada@example.test")
        assert google.refreshes == 2
        assert [await is_turned_away(company, each) for each in "234"] == [True] * 3

        tokens = granted(await app.refresh(tokens))
        del google.people["1"]
        assert error_of(await app.refresh(tokens)) == ENDED


async def test_github(gateways):
    with GitHub() as github:
        teams = [
            ("own-org", "ops"),
            *(("Acme", f"team-{number}") for number in range(120)),
            ("Acme", "reader"),
        ]
        github.people = {
            "alice": {"id": 7, "orgs": {"acme": "active", "own-org": "active"}, "teams": teams},
            "invited": {"id": 8, "orgs": {"acme": "pending"}, "teams": []},
            "stranger": {"id": 9, "orgs": {}, "teams": []},
        }
        company = Company(gateways, github)
        app, tokens = await signs_in_and_refreshes(company, "alice", "7")
        assert await company.tools(tokens.headers) == ["a__inspect"]
        assert [await is_turned_away(company, each) for each in ("invited", "stranger")] == [True, True]
        github.answer_changes = {"code": "wrong"}
        assert await is_turned_away(company, "alice")
        github.answer_changes = {}

        for _ in range(11):
            await company.app().authorize("alice")
        tokens = granted(await app.refresh(tokens))
        github.outage = 403, {"message": "API rate limit exceeded"}
        assert (await app.refresh(tokens)).status_code == 503
        github.outage, github.people["alice"]["orgs"] = None, {}
        assert error_of(await app.refresh(tokens)) == ENDED


class Sparing(OpenId):
    """Gives no ID token at a refresh, and no refresh token at all to someone called `brief`."""

    def id_claims(self, person, login, is_refresh):
        return None if is_refresh else super().id_claims(person, login, is_refresh) | {"tenant": "ours"}

    def gives_refresh_token(self, login):
        return self.person != "brief"


async def test_userinfo_is_asked_where_a_refresh_gives_no_id_token(gateways):
    with Sparing() as provider:
        provider.people["brief"] = {"roles": ["dev"]}
        company = Company(gateways, provider, {"require": {"tenant": "ours"}})
        for name in ("alice", "brief"):
            provider.person = name
            app, tokens = await signs_in_and_refreshes(company, name, name)
            provider.people[name] = {}
            assert await company.tools((tokens := granted(await app.refresh(tokens))).headers) == []
            del provider.people[name]
            assert error_of(await app.refresh(tokens)) == ENDED


async def test_a_provider_with_another_name_or_without_https_is_not_used(company, provider):
    app = company.app()
    for changes, logged in (
        ({"issuer": "https://other.example.test"}, "calls itself"),
        ({"authorization_endpoint": "http://login.example.test/authorize"}, "allowHttp"),
    ):
        provider.metadata_changes, browser = changes, company.browser()
        assert (await browser.submit(await browser.get(await app.url()), decision="allow")).status_code == 503
        await asyncio.to_thread(company.gateway.wait_for_log, logged)


@pytest.mark.parametrize("require", [{}, {"groups": "dev"}])
async def test_a_fault_at_userinfo_takes_neither_the_sign_in_nor_its_groups(gateways, require):
    with Okta() as okta:
        okta.people = {"alice": {"groups": ["dev"]}}
        company = Company(gateways, okta, {"rolesClaim": "groups", "require": require})
        app = company.app()
        tokens = await app.sign_in()
        okta.userinfo = lambda *_: (403, "Blocked by a firewall")
        assert error_of(await app.refresh(tokens)) == (503, "temporarily_unavailable")
        del okta.userinfo
        assert await company.who(granted(await app.refresh(tokens)).headers) == "alice"


async def test_the_enterprise_grant(company, provider):
    app = company.app()
    app.client_id = "the-agent"

    def assertion(typ="oauth-id-jag+jwt", signer=provider, **changes):
        claims = {"iss": provider.issuer, "sub": "erin", "roles": ["dev"], "client_id": "the-agent"}
        return signer.sign(claims | {"aud": company.url, "resource": f"{company.url}/mcp"} | changes, typ=typ)

    async def present(assertion, **form):
        return await app.token(
            grant_type="urn:ietf:params:oauth:grant-type:jwt-bearer", assertion=assertion, **form
        )

    tokens = granted(await present(good := assertion()))
    assert await company.who(tokens.headers) == "erin" and "refresh_token" not in tokens
    assert tokens["resource"] == f"{company.url}/mcp"
    assert await company.status(tokens.headers, "/servers/a/mcp") == 401

    with OpenId() as impostor:
        forged = assertion(signer=impostor)
    for bad in (
        good,
        forged,
        "not a token",
        assertion(typ="JWT"),
        assertion(iss="https://other.example.test"),
        assertion(aud="https://other.example.test"),
        assertion(client_id="another"),
        assertion(exp=time.time() - 1),
        assertion(jti=None),
        assertion(cnf={"jkt": "the-thumbprint-of-a-key"}),
    ):
        assert error_of(await present(bad)) == ENDED
    for answer in (
        await present(assertion(resource="https://other.example.test/mcp")),
        await present(assertion(), resource=f"{company.url}/servers/a/mcp"),
    ):
        assert error_of(answer) == (400, "invalid_target")

    company.advance(301)
    given_back = granted(await present(good))
    await app.http.send("POST", "/revoke", data={"token": given_back["access_token"]})
    assert [await company.status(each.headers) for each in (given_back, tokens)] == [401, 200]

    before = assertion()
    assert company.command("key", "revoke", "erin").returncode == 0
    await company.recorded(user="erin", method="revoked")
    assert await company.status(tokens.headers) == 401
    assert error_of(await present(before)) == ENDED


async def test_no_way_in_gives_a_name_to_a_second_account(gateways, provider):
    company = Company(gateways, provider, {"userClaim": "email"})
    ada, bea = ({"roles": ["dev"], "email": f"{name}@example.test"} for name in ("ada", "bea"))
    provider.people = {"leaver": ada, "newcomer": bea}
    app = company.app()
    tokens = await app.sign_in("leaver")
    del provider.people["leaver"]
    assert error_of(await app.refresh(tokens)) == ENDED

    async def present(claims):
        claims = claims | {"sub": "agent's user", "aud": company.url, "client_id": app.client_id}
        assertion = provider.sign(claims, typ="oauth-id-jag+jwt")
        return await app.token(grant_type="urn:ietf:params:oauth:grant-type:jwt-bearer", assertion=assertion)

    assert error_of(await present(ada)) == ENDED
    granted(await present(bea))
    assert await is_turned_away(company, "newcomer")


def test_beyond_loopback_the_gateway_must_know_its_address():
    config = {"auth": sign_in(issuer="https://login.example.test")}
    with pytest.raises(ConfigError, match="publicUrl"):
        HostOriginCheck(config_from(config), "0.0.0.0")
    HostOriginCheck(config_from(config | {"publicUrl": "https://mcp.example.test"}), "0.0.0.0")


def sign_in(**settings):
    return {"signIn": {"clientId": "id", **settings}}


PLAIN_JWT = {"issuer": "x", "audience": "y", "jwksUrl": "http://login.example.test/keys"}


@pytest.mark.parametrize(
    ("auth", "remedy"),
    [
        (sign_in(issuer="https://accounts.google.com"), '"hd"'),
        (sign_in(issuer="https://Accounts.Google.com/", require={"email_verified": True}), '"hd"'),
        (sign_in(issuer="https://accounts.google.com", require={"hd": ""}), "is empty"),
        (sign_in(issuer="https://gitlab.com"), "require"),
        (sign_in(provider="github"), '"org"'),
        (sign_in(provider="github", require={"team": "admins"}), '"org"'),
        (sign_in(provider="github", require={"organisation": "acme"}), "no such claim"),
        (sign_in(issuer="https://login.microsoftonline.com/common/v2.0"), "Pin your tenant"),
        (sign_in(issuer="https://login.example.test", requires={"hd": "x"}), '"require"'),
        (sign_in(issuer="https://login.example.test", defaultRoles=["nobody"]), "no role"),
        (sign_in(), "issuer"),
        (sign_in(issuer="http://login.example.test"), "allowHttp"),
        ({"jwt": PLAIN_JWT}, "allowHttp"),
    ],
)
def test_a_config_that_would_let_strangers_in_is_refused(auth, remedy):
    with pytest.raises(ConfigError, match=remedy):
        config_from({"auth": auth})
    if remedy == "allowHttp":
        assert config_from({"auth": auth | {"allowHttp": True}}).authenticates


def test_check_has_no_warning_for_an_issuer_that_answers(company):
    assert "auth.signIn.issuer" not in (shown := trunkline("check", "--config", company.path).stdout)
    assert shown.startswith("Config:")
