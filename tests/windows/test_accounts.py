"""Logins and connected accounts on Windows."""

import pytest

from tests.accounts.conftest import crm, office  # noqa: F401
from tests.accounts.test_connecting import test_from_the_link_to_the_tools_and_back  # noqa: F401
from tests.login.test_login_ways import server, test_a_login_over_ssh_and_logging_out  # noqa: F401

pytestmark = pytest.mark.anyio
