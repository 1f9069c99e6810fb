import pytest

from tests.fidelity.rig import SharedGateways


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Starts gateways that serve a whole module, since a start costs more than most of these tests."""
    with SharedGateways(tmp_path_factory.mktemp("shared")) as gateways:
        yield gateways
