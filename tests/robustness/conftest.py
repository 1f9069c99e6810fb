import pytest

from tests.robustness.raw_http import Wire
from tests.robustness.watch import config
from tests.support.gateway import Gateways
from tests.support.scripted import entry


@pytest.fixture(params=["stdio", "http"])
def serve(request, gateways):
    """Starts a gateway, on each front in turn."""
    return getattr(gateways, request.param)


@pytest.fixture
def record(tmp_path):
    return tmp_path / "record.jsonl"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """One HTTP gateway that has to stay well through a whole file of tests."""
    folder = tmp_path_factory.mktemp("manners")
    with Gateways(folder) as gateways:
        yield gateways.http(config({"messageMegabytes": 1}, a=entry()), env={"TRUNKLINE_HOME": str(folder)})


@pytest.fixture
def wire(gateway):
    with Wire(gateway) as wire:
        yield wire
    with Wire(gateway) as other:
        assert other.is_well()
    assert "Traceback" not in gateway.log
