import pytest

from tests.cache.stage import Stage
from tests.support.redis import RedisServer


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
async def stages():
    made = []

    def make(*arguments, **settings):
        made.append(Stage(*arguments, **settings))
        return made[-1]

    yield make
    for stage in made:
        await stage.cache.close()


@pytest.fixture(params=["memory", "redis"])
def store_url(request, patient):
    return request.getfixturevalue("redis").url if request.param == "redis" else None


@pytest.fixture
async def staged(store_url, stages):
    """Makes stages on each of the two stores."""
    return lambda **settings: stages(store_url, **settings)
