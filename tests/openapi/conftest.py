import pytest

from tests.openapi.service import serving


@pytest.fixture(scope="module")
def running_service():
    with serving() as app:
        yield app.state


@pytest.fixture
def service(running_service):
    running_service.requests.clear()
    return running_service
