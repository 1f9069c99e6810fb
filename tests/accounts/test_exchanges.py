"""Servers that take a token in exchange for the user's own from the identity provider."""

import jwt
import pytest

from tests.accounts.office import Office
from tests.support.clients import connect
from tests.support.providers import CLIENT_ID

pytestmark = pytest.mark.anyio
GRANTS = ("token-exchange", "on-behalf-of", "enterprise")


async def test_each_user_is_themselves_by_each_exchange(gateways, crm, provider):
    def exchange(form):
        if form["client_id"] == "enterprise":
            return jwt.decode(form["assertion"], provider.key.public_key(), ["ES256"], audience=crm.issuer)[
                "sub"
            ]
        if form["client_id"] == "on-behalf-of":
            assert form["requested_token_use"] == "on_behalf_of" and "resource" not in form
            return provider.access_tokens[form["assertion"]][0]
        assert form["subject_token_type"].endswith(":access_token") and form["resource"] == crm.url
        return provider.access_tokens[form["subject_token"]][0]

    def token(form, headers, usual=provider.token):
        if "subject_token" not in form:
            return usual(form, headers)
        assert form["requested_token_type"].endswith(":id-jag") and form["resource"] == crm.url
        user = jwt.decode(form["subject_token"], provider.key.public_key(), ["ES256"], audience=CLIENT_ID)[
            "sub"
        ]
        return 200, {
            "access_token": provider.sign({"sub": user, "aud": form["audience"]}),
            "token_type": "N_A",
        }

    crm.other_grant, provider.token = exchange, token
    crm.client_secrets = dict.fromkeys(GRANTS, "secret")
    provider.people["bob"] = {"roles": ["dev"]}
    servers = {
        grant: {"url": crm.url, "oauth": {"grant": grant, "clientId": grant, "clientSecret": "secret"}}
        for grant in GRANTS
    }
    office = Office(gateways, servers, provider)

    for user in ("alice", "bob"):
        async with connect(office.gateway, headers=(await office.app().sign_in(user)).headers) as client:
            assert [await client.report(f"{grant}__whoami") for grant in GRANTS] == [user] * 3
            assert sum(name.endswith(f"only_for_{user}") for name in await client.names()) == 3
            crm.access_tokens.clear()
            assert await client.report("token-exchange__whoami") == user

    async with connect(office.gateway, headers=office.join("robot")) as client:
        assert "sign in with your identity provider" in str(await client.call("token-exchange__whoami"))
