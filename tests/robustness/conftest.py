import pytest


@pytest.fixture(params=["stdio", "http"])
def serve(request, gateways):
    """Starts a gateway, on each front in turn."""
    return getattr(gateways, request.param)


@pytest.fixture
def record(tmp_path):
    return tmp_path / "record.jsonl"
