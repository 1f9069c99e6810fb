"""What all of sign-in's credentials are issued from and checked against."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from trunkline.access.revocation import Revocations
from trunkline.access.signin.people import People
from trunkline.access.signin.records import UserRecords
from trunkline.access.signin.seals import Seals


class Realm(NamedTuple):
    """The users of one application at one provider. Another has other users, whatever their names."""

    seals: Seals
    records: UserRecords
    people: People
    revocations: Revocations
    # Gives the roles for a person's groups.
    roles_of: Callable[[Iterable[str]], tuple[str, ...]]
