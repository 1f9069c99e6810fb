"""The Python API on Windows."""

import pytest

from tests.api.test_embedding import (  # noqa: F401
    test_a_cancelled_host_still_ends_the_servers,
    test_it_leaves_its_host_alone_and_ends_its_own_servers,
)
from tests.api.test_host_process import test_a_killed_host_loses_its_servers_and_keeps_its_own_children  # noqa: F401

pytestmark = pytest.mark.anyio
