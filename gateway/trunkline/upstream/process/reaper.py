"""Sees to it that no process outlives the gateway, even one that is killed outright.

A small shell script holds one end of a pipe and is told of each child's process group. When the pipe
closes, however that came about, it ends those groups. A grandchild may have left its group, so on
Linux the script also ends whatever carries this gateway's mark: a random value in a resource limit
that the kernel ignores and that every descendant inherits.
"""

import os
import secrets
import subprocess
import sys
from contextlib import suppress

_SCRIPT = r"""
trap '' HUP INT TERM
groups=' '
while read -r change group; do
  case $change in
    +) groups="$groups-$group " ;;
    -) groups="${groups%% -$group *} ${groups#* -$group }" ;;
  esac
done
signal() {
  marked=$(grep -ls "^Max file locks  *$1 " /proc/[0-9]*/limits | cut -d/ -f3)
  found=
  for target in $groups $marked; do
    [ "$target" != "$2" ] && kill -s "$3" -- "$target" && found=yes
  done
  [ "$found" ]
}
signal "$1" "$2" TERM && sleep 0.5 && signal "$1" "$2" KILL
"""
_RLIMIT_LOCKS = 10


class Reaper:
    def __init__(self) -> None:
        self._script: subprocess.Popen[bytes] | None = None
        self._job: object = None

    def prepare(self) -> None:
        """Call before starting a child."""
        if sys.platform == "win32":
            self._job = self._job or _join_job()
        elif self._script is None:
            mark = 2**40 + secrets.randbits(40)
            self._script = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "trunkline-reaper", str(mark), str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                cwd="/",
                bufsize=0,
                start_new_session=True,
            )
            if sys.platform == "linux":
                import resource

                with suppress(ValueError, OSError):
                    resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))

    def watch(self, group: int) -> None:
        self._tell(b"+ %d\n" % group)

    def release(self, group: int) -> None:
        self._tell(b"- %d\n" % group)

    def _tell(self, line: bytes) -> None:
        if self._script and self._script.stdin:
            with suppress(OSError):
                self._script.stdin.write(line)

    def close(self) -> None:
        if self._script:
            self._script.communicate()
            self._script = None


if sys.platform == "win32":

    def _join_job() -> object:
        """Windows ends a job's processes when the last handle to the job closes."""
        import win32api
        import win32job

        job = win32job.CreateJobObject(None, "")
        limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
        win32job.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
        return job
