"""Whether a gateway's memory and open files stay level."""

from statistics import median

import psutil

# How much the last fifth of a phase may lie above its middle fifth.
_MEGABYTES = 5
_FILES = 30


class Meter:
    def __init__(self, label: str, pid: int) -> None:
        self._label = label
        self._process = psutil.Process(pid)
        self._fifths: list[list[tuple[float, int]]] = [[] for _ in range(5)]

    def sample(self, progress: float) -> None:
        reading = self._process.memory_info().rss / 1e6, self._process.num_fds()
        self._fifths[min(int(progress * 5), 4)].append(reading)

    def _medians(self, column: int) -> list[float]:
        return [median(reading[column] for reading in fifth) for fifth in self._fifths]

    @property
    def is_level(self) -> bool:
        megabytes, files = self._medians(0), self._medians(1)
        return megabytes[4] <= megabytes[2] + _MEGABYTES and files[4] <= files[2] + _FILES

    def __str__(self) -> str:
        megabytes = " ".join(f"{value:.1f}" for value in self._medians(0))
        files = " ".join(f"{value:.0f}" for value in self._medians(1))
        return f"{self._label}, by fifths: {megabytes} MB; {files} open files"
