"""The control channel, singletons, the keychain, logs and the commands that edit servers, on Windows."""

import pytest

from tests.desktop.test_control import (  # noqa: F401
    test_a_gateway_answers_those_who_have_its_token_and_leaves_nothing,
    test_what_a_killed_gateway_left_is_cleared_away,
)
from tests.desktop.test_editing_servers import (  # noqa: F401
    test_edits_keep_comments_and_reach_a_running_gateway,
    test_edits_made_at_once_all_hold,
)
from tests.desktop.test_secrets import keychain, test_a_secret_reaches_its_server_and_so_does_a_new_one  # noqa: F401
from tests.desktop.test_singleton import (  # noqa: F401
    label,
    test_a_failure_to_start_reaches_the_window_with_its_cause,
    test_it_survives_the_window_that_started_it_and_a_crash_of_its_holder,
)
from tests.desktop.test_status_and_logs import (  # noqa: F401
    test_logs_outlast_the_gateway_with_its_calls_and_without_secrets,
    test_status_shows_every_gateway_and_why_a_server_fails,
)

pytestmark = pytest.mark.anyio
