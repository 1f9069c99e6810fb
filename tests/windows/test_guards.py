"""The guards' libraries and their store."""

from tests.guards.test_blanking import test_a_credential_is_blanked_in_every_form
from tests.guards.test_calls import test_a_schema_fetches_nothing
from tests.guards.test_pins import test_a_change_between_runs_is_withheld_until_approved
from tests.guards.test_quotas import pytestmark, test_a_call_that_is_not_sent_costs_nothing_and_drops_nothing

__all__ = [
    "pytestmark",
    "test_a_call_that_is_not_sent_costs_nothing_and_drops_nothing",
    "test_a_change_between_runs_is_withheld_until_approved",
    "test_a_credential_is_blanked_in_every_form",
    "test_a_schema_fetches_nothing",
]
