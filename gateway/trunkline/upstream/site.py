"""What all instances of one gateway have in common."""

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from trunkline.config.models import Config
from trunkline.observe.metrics import Metrics
from trunkline.protocol.call import Client
from trunkline.upstream.background import Background
from trunkline.upstream.reaper import Reaper
from trunkline.upstream.seal import Sealer

if TYPE_CHECKING:
    from trunkline.upstream.instance import Instance

_HTTP_TIMEOUT = 300.0


class Events(Protocol):
    """What instances report upwards."""

    def listing_replaced(self) -> None: ...

    def list_changed(self, source: "Instance", family: str) -> None:
        """Clients that see the instance `source` should read its tools, prompts or resources again."""

    def results_outdated(self, server: str) -> None: ...


class SoleClient:
    """The one client of a stdio front, or of a command. Servers are told its own capabilities."""

    client: Client

    def __init__(self, *, follow_era: bool = True) -> None:
        # Whether a server that speaks both eras is spoken to in this client's.
        self.follow_era = follow_era
        self.known = asyncio.Event()

    def introduce(self, client: Client) -> None:
        self.client = client
        self.known.set()


@dataclass
class Site:
    config: Config
    events: Events
    metrics: Metrics
    # None behind the HTTP front.
    sole: SoleClient | None
    reaper: Reaper = field(default_factory=Reaper)
    sealer: Sealer = field(default_factory=Sealer)
    # Holds the closing of whatever has no owner any more.
    leavers: Background = field(default_factory=Background)

    @property
    def has_users(self) -> bool:
        return self.sole is None and self.config.authenticates

    @property
    def default_timeout(self) -> float | None:
        return None if self.sole else _HTTP_TIMEOUT
