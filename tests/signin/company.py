"""A gateway, or several replicas, with `auth.signIn`."""

import json

from tests.support.clients import connect
from tests.support.clock import advance, movable
from tests.support.gateway import trunkline
from tests.support.polling import eventually
from tests.support.programs import free_port
from tests.support.scripted import entry
from tests.support.signing_in import App, Browser
from tests.team.crew import Team

ROLES = {
    "dev": {"allow": ["a__*"]},
    "reader": {"allow": ["a__inspect"]},
    "ops": {"allow": ["*"], "admin": True},
}


class Company(Team):
    def __init__(
        self,
        gateways,
        provider,
        sign_in=None,
        *,
        auth=None,
        replicas=1,
        address=0,
        servers=None,
        env=None,
        **settings,
    ):
        self._gateways, self.provider = gateways, provider
        self._env = movable(gateways.folder) | (env or {})
        auth = (auth or {}) | ({"signIn": provider.settings | (sign_in or {})} if provider else {})
        servers = servers or {"a": entry(env={"WHO": "${user}"})}
        super().__init__(gateways.folder, servers, auth=auth, roles=ROLES, **settings)
        self.replicas = [
            gateways.http(self.path, address or free_port(), env=self._env) for _ in range(replicas)
        ]
        self.gateway = self.replicas[0]
        self.url = settings.get("publicUrl") or self.urls[0]

    @property
    def urls(self):
        return [gateway.url.removesuffix("/mcp") for gateway in self.replicas]

    def restart(self):
        for gateway in self.replicas:
            gateway.stop()
        addresses = [url.removeprefix("http://") for url in self.urls]
        self.replicas = [self._gateways.http(self.path, each, env=self._env) for each in addresses]
        self.gateway = self.replicas[0]

    def advance(self, seconds):
        for gateway in self.replicas:
            advance(gateway, seconds)

    def app(self):
        return App(self.url, self.urls)

    def browser(self, person=None):
        return Browser(self.url, person, self.urls)

    def command(self, *words):
        return trunkline(*words, "--config", self.path)

    async def who(self, headers, replica=0):
        """Return the user that a server sees."""
        async with connect(self.replicas[replica], headers=headers) as client:
            return (await client.report("a__inspect", env=["WHO"]))["env"]["WHO"]

    async def tools(self, headers):
        async with connect(self.gateway, headers=headers) as client:
            return await client.names()

    async def status(self, headers, path="/mcp", replica=0):
        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        return (await Browser(self.urls[replica]).send("POST", path, headers, json=ping)).status_code

    def trail(self):
        return [json.loads(line) for line in self.audit_path.read_bytes().split(b"\n")[:-1]]

    async def recorded(self, **fields):
        await eventually(lambda: any(fields.items() <= line.items() for line in self.trail()))


def error_of(response):
    return response.status_code, response.json().get("error")
