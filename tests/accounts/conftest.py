import pytest

from tests.accounts.office import Office
from tests.signin.conftest import provider, redis  # noqa: F401
from tests.support.oauth_server import OAuthServer


@pytest.fixture
def crm():
    with OAuthServer() as server:
        yield server


@pytest.fixture
def office(gateways, crm):
    return Office(gateways, {"crm": {"url": crm.url, "oauth": {}}})
