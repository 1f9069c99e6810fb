"""Sees to it that no server's process outlives the gateway on Linux and macOS, even if that is killed.

A small shell script holds one end of a pipe and is told of each child's process group. When the pipe
closes, however that came about, it ends those groups. A descendant may have left its group, so on Linux
each child also gets a mark: a value in a resource limit that the kernel ignores and that every descendant
inherits. Its first digits are random and stand for this gateway, and the rest count its children. The
gateway's own process is never marked, so a program that embeds it keeps its other children.
"""

import asyncio
import itertools
import os
import secrets
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress

_SCRIPT = r"""
trap '' HUP INT TERM
groups=' '
while read -r change group; do
  case $change in
    +) groups="$groups-$group " ;;
    -) groups="${groups%% -$group *} ${groups#* -$group }" ;;
    .) break ;;
  esac
done
signal() {
  marked=$(grep -ls "^Max file locks  *$1[0-9]\{8\} " /proc/[0-9]*/limits | cut -d/ -f3)
  found=
  for target in $groups $marked; do
    kill -s "$2" -- "$target" && found=yes
  done
  [ "$found" ]
}
signal "$1" TERM && sleep 0.5 && signal "$1" KILL
"""
_CHILDREN = 10**8
_RLIMIT_LOCKS = 10


class Reaper:
    """Keeps track of the process groups and marks of one gateway's children."""

    def __init__(self) -> None:
        self._script: subprocess.Popen[bytes] | None = None
        self._prefix = 10**10 + secrets.randbelow(8 * 10**10)
        self._serials = itertools.count()
        self._scan: asyncio.Future[dict[int, list[int]]] | None = None
        # Children are started one at a time.
        self.starting = asyncio.Lock()

    def new_mark(self) -> int:
        """Call before starting a child. The first call starts the script."""
        if self._script is None:
            self._script = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "trunkline-reaper", str(self._prefix)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                cwd="/",
                bufsize=0,
                start_new_session=True,
            )
        return self._prefix * _CHILDREN + next(self._serials) % _CHILDREN

    def watch(self, group: int) -> None:
        self._tell(b"+ %d\n" % group)

    def release(self, group: int) -> None:
        self._tell(b"- %d\n" % group)

    def _tell(self, line: bytes) -> None:
        if self._script and self._script.stdin:
            with suppress(OSError):
                self._script.stdin.write(line)

    async def marked(self, mark: int) -> list[int]:
        """Return the processes that carry a mark. Servers that end together share one search."""
        if self._scan is None or self._scan.done():
            self._scan = asyncio.get_running_loop().run_in_executor(None, _processes_by_mark)
        return (await asyncio.shield(self._scan)).get(mark, [])

    def close(self) -> None:
        if self._script:
            # In words, since a fork of the program that embeds the gateway may hold the pipe open.
            self._script.communicate(b".\n")
            self._script = None


if sys.platform == "linux":
    import resource

    def take_mark(mark: int) -> None:
        """Call in the child, before it runs its program."""
        with suppress(ValueError, OSError):
            resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))


def _processes_by_mark() -> dict[int, list[int]]:
    found: dict[int, list[int]] = defaultdict(list)
    if sys.platform == "linux":
        # Out of descriptors, the group is still ended, and the script finds the others in the end.
        with suppress(OSError):
            for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
                with suppress(OSError):
                    found[resource.prlimit(pid, _RLIMIT_LOCKS)[0]].append(pid)
    return found
