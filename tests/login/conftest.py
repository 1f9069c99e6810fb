import pytest

from tests.support.gateway import trunkline
from tests.support.identity import BROWSER, Identity


@pytest.fixture
def identity():
    with Identity() as identity:
        yield identity


@pytest.fixture
def config(identity):
    return {"mcpServers": {"docs": {"url": identity.url}}}


@pytest.fixture
def log_in(gateways):
    """Run `trunkline login docs` with a browser that approves, and return all that it printed."""

    def log_in(config, status=0):
        env = {"BROWSER": BROWSER, "no_proxy": "*"}
        ended = trunkline("login", "docs", "--config", gateways.write(config), env=env)
        assert ended.returncode == status, ended.stderr
        assert "Traceback" not in ended.stderr
        return ended.stdout + ended.stderr

    return log_in
