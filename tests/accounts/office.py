"""A team whose members connect their own accounts."""

import re

from tests.signin.company import Company
from tests.support.clients import connect, text_of
from tests.team.crew import bearer

ROLES = {
    "ops": {"admin": True},
    "dev": {"allow": ["*"]},
    "reader": {"allow": ["crm__whoami"]},
    "other": {"allow": ["a__*"]},
}


class Office(Company):
    def __init__(self, gateways, servers, provider=None, **settings):
        self._servers = servers
        super().__init__(gateways, provider, auth={"keys": "keys.json"}, **settings)

    def change(self, **settings):
        super().change(**settings | {"mcpServers": self._servers, "roles": ROLES})

    async def member(self, name, role="dev"):
        member = Member(self, name, self.key(name, role))
        await member.sign_in()
        return member


class Member:
    """Someone with a key, which they have also entered in their browser."""

    def __init__(self, office, name, key):
        self.office, self.name, self.key = office, name, key
        self.browser = office.browser(name)

    async def sign_in(self):
        answer = await self.browser.submit(await self.browser.get("/signin"), key=self.key)
        assert answer.is_redirect, answer.text

    def client(self, *revision, replica=0, **options):
        """By default it is one that cannot open links."""
        options = {"capabilities": {}} | options
        return connect(self.office.replicas[replica], *revision, headers=bearer(self.key), **options)

    async def approve(self, link="/connect/crm"):
        """Go as far as the server's authorization server, and return its redirect to the gateway."""
        return await self.browser.step(
            await self.browser.submit(await self.browser.get(link), action="connect")
        )

    async def visit(self, link="/connect/crm"):
        page = await self.browser.follow(await self.approve(link))
        assert "is connected" in page.text, page.text
        return page

    async def call(self, tool="crm__whoami", replica=0):
        async with self.client(replica=replica) as client:
            return text_of(await client.call(tool))


def link_in(text):
    return re.search(r"https?://\S+/connect/\S+", text)[0]
