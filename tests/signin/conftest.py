import threading

import pytest

from tests.signin.company import Company
from tests.signin.publisher import Publisher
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


@pytest.fixture
def publisher(tmp_path, request):
    with Publisher(tmp_path, getattr(request, "param", "localhost")) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def open_company(gateways, provider, publisher):
    """A gateway that may fetch from the publisher."""
    env = {"SSL_CERT_FILE": str(publisher.certificate)}
    return Company(gateways, provider, {"privateClientHosts": ["localhost"]}, env=env)
