"""What a row found."""

from dataclasses import dataclass, field
from subprocess import SubprocessError

from httpx import HTTPError
from msgspec import DecodeError

from benchmarks.load.transports import Failure

# What a gateway's wrong or missing reply can raise. It fails that gateway's row, and the run goes on.
FAILURES = (
    Failure,
    OSError,
    DecodeError,
    LookupError,
    ValueError,
    AssertionError,
    HTTPError,
    SubprocessError,
)


@dataclass(frozen=True)
class Figures:
    """Times are in seconds and memory in megabytes; what was not measured is None."""

    median: float
    rate: float | None = None
    p99: float | None = None
    slowest: float | None = None
    cpu: float | None = None
    memory: float | None = None
    peak: float | None = None
    start_up: float | None = None
    # How many requests reached what is behind the server.
    queries: int | None = None


@dataclass
class Result:
    name: str
    title: str
    callers: int = 1
    figures: dict[str, Figures] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    # When, on what machine and with which versions it was measured. Set when the row is stored.
    measured: str = ""

    def fail(self, contender: str, error: Exception) -> None:
        self.failures[contender] = str(error) or type(error).__name__


@dataclass(frozen=True)
class Effort:
    rounds: int
    seconds: float
    # The share of each contender's warm-up time that is spent.
    warmth: float
    peers: bool
    # Whether the last release takes part.
    release: bool = False
