import pytest

from tests.signin.company import Company
from tests.support.gateway import Gateways
from tests.support.providers import OpenId
from tests.support.redis import RedisServer


@pytest.fixture
def provider():
    with OpenId() as provider:
        yield provider


@pytest.fixture
def company(gateways, provider):
    return Company(gateways, provider, auth={"keys": "keys.json"})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One gateway behind an HTTPS address, for the tests that change nothing in it."""
    folder = tmp_path_factory.mktemp("shared")
    with OpenId() as provider, Gateways(folder) as gateways:
        env = {"TRUNKLINE_HOME": str(folder / "home"), "HOME": str(folder)}
        yield Company(gateways, provider, env=env, publicUrl="https://mcp.example.test")


@pytest.fixture
def redis(tmp_path):
    """It writes before it answers, which outlasts a kill, and never waits for a busy disk."""
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "no") as server:
        yield server
