"""The HTTP client for remote servers, on Windows' own event loop."""

from tests.interop.test_http_client import (  # noqa: F401
    pytestmark,
    test_a_failure_carries_its_status_and_headers_as_data,
    test_a_reader_that_falls_behind_holds_the_server_back,
    test_a_response_to_no_request_never_reaches_the_next_user,
    test_cookies_outlast_a_renewed_token_but_not_a_change_of_account,
)
from tests.interop.test_sessions_and_connections import (  # noqa: F401
    test_a_call_that_has_begun_is_not_sent_again_when_its_session_is_lost,
)
