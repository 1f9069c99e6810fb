"""Sign-in and its store on Windows."""

import pytest

from tests.signin.company import Company, error_of
from tests.signin.test_store import (  # noqa: F401
    test_a_busy_file_holds_up_no_other_task,
    test_processes_that_start_together_lose_no_change,
)
from tests.support.providers import OpenId
from tests.support.signing_in import granted

pytestmark = pytest.mark.anyio


async def test_a_sign_in_outlasts_a_restart_until_a_command_revokes_it(gateways):
    with OpenId() as provider:
        company = Company(gateways, provider)
        app = company.app()
        tokens = await app.sign_in()
        company.restart()
        tokens = granted(await app.refresh(tokens))
        assert await company.who(tokens.headers) == "alice"

        assert company.command("key", "revoke", "alice").returncode == 0
        assert error_of(await app.refresh(tokens)) == (400, "invalid_grant")
