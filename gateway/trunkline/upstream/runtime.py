"""What all instances of one gateway have in common."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from trunkline.config.models import Config
from trunkline.core.call import Client
from trunkline.core.caller import Caller
from trunkline.core.loops import LoopDetector
from trunkline.core.sealing import Sealer
from trunkline.observe.metrics import Metrics
from trunkline.upstream.process.reaper import Reaper
from trunkline.util.tasks import BackgroundTasks

_HTTP_TIMEOUT = 300.0


class InstanceEvents(Protocol):
    """What instances report upwards."""

    def listing_replaced(self) -> None: ...

    def list_changed(self, server: str, family: str, concerns: Callable[[Caller], bool]) -> None:
        """The callers whom it `concerns` should read the server's tools, prompts or resources again."""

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
class Runtime:
    config: Config
    events: InstanceEvents
    metrics: Metrics
    # None behind the HTTP front.
    sole: SoleClient | None
    reaper: Reaper = field(default_factory=Reaper)
    sealer: Sealer = field(default_factory=Sealer)
    # Holds the closing of whatever has no owner any more.
    closing_tasks: BackgroundTasks = field(default_factory=BackgroundTasks)
    loops: LoopDetector = field(init=False)

    def __post_init__(self) -> None:
        self.loops = LoopDetector(self.config.path, listens=self.sole is None)

    @property
    def has_users(self) -> bool:
        return self.sole is None and self.config.authenticates

    @property
    def default_timeout(self) -> float | None:
        return None if self.sole else _HTTP_TIMEOUT
