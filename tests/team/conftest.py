import pytest

from tests.support.redis import RedisServer
from tests.team.provider import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server
