"""Detects loops between gateways.

A gateway's server may be another gateway, and so on. Each step is a hop: one gateway's use of one of its
servers. A gateway tells each server the hops that lead to it, and a hop that comes round to its own
gateway is a loop. Hops are compared, not gateways, so two gateways may use each other's
`/servers/NAME/mcp`, and a server may run `trunkline` on the config that it was started from.

A loop of processes starts new gateways without end. A child gets its hops in a variable, which wrappers
such as `sh -c` pass on, and a hop is known again by its config file and server. A wrapper may clear the
environment, so on Linux a gateway also looks for its own command line among its ancestors.

A loop over HTTP makes lists grow without end. Requests carry their hops in a header, and a hop is known
again by a random id, since replicas share their config. Lists are fetched in the background and not for any
one request, so a gateway passes on the hops of all gateways that are connected to it. Only a gateway that
listens can be reached again, so the others send nothing unless one that listens has started them.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from trunkline.config.errors import ConfigError
from trunkline.core.caller import Caller
from trunkline.core.http import HTTPError
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict

logger = logging.getLogger("trunkline")

VIA_VARIABLE = "TRUNKLINE_VIA"
VIA_HEADER = "Trunkline-Via"

# Catches a loop whose configs are written anew at each level. No real chain is nearly this long.
_DEEPEST = 8
# Servers commonly refuse a header of 8 KB.
_LONGEST_HEADER = 2048
# How long a calling gateway is remembered after its last request or open stream.
_REMEMBERED_SECONDS = 5.0
_LOG_EVERY = 60.0
_MOST_CALLERS = 256
_HOP = re.compile(r"([0-9a-f]{16})=([\w.~%-]{0,120})", re.ASCII)
_STARTS_LOOP = "gateways start each other in a loop: "
_REMEDY = "Remove one of these entries, or point it at a single server's /servers/NAME/mcp."


class _Hop(NamedTuple):
    """One gateway's use of one of its servers."""

    id: str
    # Percent-encoded, and only for the error's text.
    label: str


_Path = tuple[_Hop, ...]


def _hop(origin: str, server: str, label: str) -> _Hop:
    digest = hashlib.sha256(ascii((origin, server)).encode()).hexdigest()
    return _Hop(digest[:16], quote(label, safe="", errors="replace")[-120:])


def _parse(text: str) -> _Path:
    return tuple(_Hop(*found) for found in _HOP.findall(text))


def _format(path: Iterable[_Hop]) -> str:
    return " ".join(f"{hop.id}={hop.label}" for hop in path)


def _describe(path: Iterable[_Hop]) -> str:
    return " -> ".join(unquote(hop.label) for hop in path)


@cache
def _loop_among_ancestors() -> str | None:
    """Describe the way down to this process, if two of its ancestors have its command line."""
    commands, pid = [], os.getpid()
    with suppress(OSError, ValueError):
        while pid:
            commands.append(os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0"))
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    if not commands or "serve" not in commands[0] or commands.count(commands[0]) < 3:
        return None
    lap = reversed(commands[: commands.index(commands[0], 1) + 1])
    configs = [value for words in lap for flag, value in pairwise(words) if flag == "--config"]
    return " -> ".join(map(os.path.basename, configs)) or "the default config"


def reported_loop(lines: Iterable[str]) -> str | None:
    """Return the loop that a gateway further down has logged in these lines, if any."""
    return next((line[line.index(_STARTS_LOOP) :] for line in lines if _STARTS_LOOP in line), None)


class LoopDetector:
    """Knows the hops that lead to this gateway, and refuses those that lead back to it."""

    def __init__(self, config_path: str | None, *, listens: bool) -> None:
        self._file = os.path.realpath(config_path) if config_path else "the default config"
        self._listens = listens
        self._id = os.urandom(16).hex()
        by_file, _, by_id = os.environ.get(VIA_VARIABLE, "").partition(";")
        self._ancestors, self._listening_ancestors = _parse(by_file), _parse(by_id)
        self._hops: dict[str, _Hop] = {}
        self._servers: dict[str, str] = {}
        self._own_headers: dict[str, str] = {}
        self._quiet_until = 0.0
        # By a calling gateway's own hop: when it was last heard, as whom, and the paths that it named.
        self._callers: BoundedDict[str, tuple[float, Caller, list[_Path]]] = BoundedDict(_MOST_CALLERS)

    def variable_for(self, server: str) -> str:
        """Return the value of `VIA_VARIABLE` for a child. Raises `ConfigError` if it would close a loop."""
        file = _hop(self._file, "", "").id[:8]
        hop = _hop(self._file, server, f'"{server}" in {os.path.basename(self._file)}')
        hop = hop._replace(id=file + hop.id[8:])
        files = [each.id[:8] for each in self._ancestors]
        # Beneath a config that already runs twice, configs that all name each other would multiply.
        repeats = hop in self._ancestors or len(set(files)) < len(files) or len(files) >= _DEEPEST
        if loop := _describe((*self._ancestors, hop)) if repeats else _loop_among_ancestors():
            raise ConfigError(f"not started, since {_STARTS_LOOP}{loop}. Remove one of these entries")
        return f"{_format((*self._ancestors, hop))};{_format(self._own_path(server))}"

    def header_for(self, server: str) -> str:
        """Return the value of `VIA_HEADER` for a request to a server; empty if none is needed."""
        header = self._own_headers.get(server)
        if header is None:
            header = self._own_headers[server] = _format(self._own_path(server))
        if not self._callers:
            return header
        own = self._own_path(server)
        since = clock.now() - _REMEMBERED_SECONDS
        for id in [id for id, heard in self._callers.items() if heard[0] <= since]:
            del self._callers[id]
        paths = [path for _, caller, named in self._callers.values() if caller.sees(server) for path in named]
        for path in sorted(paths, key=len):
            longer = f"{_format((*path, own[-1]))}, {header}"
            if len(longer) > _LONGEST_HEADER:
                break
            header = longer
        return header

    def admit(self, header: bytes, caller: Caller) -> None:
        """Take note of a request from another gateway. Raises `HTTPError` if it closes a loop."""
        texts = header[-_LONGEST_HEADER:].decode(errors="replace").split(",")
        paths = [path for text in texts if (path := _parse(text))]
        for path in paths:
            for place, hop in enumerate(path):
                if hop.id in self._servers and caller.sees(self._servers[hop.id]):
                    self._refuse((*path[place:], hop))
        if paths:
            sender = paths[-1][-1].id
            self._callers[sender] = clock.now(), caller, paths

    def keep(self, header: bytes) -> None:
        """Go on remembering the gateway that sent this header, since its request is still open."""
        path = _parse(header[-_LONGEST_HEADER:].decode(errors="replace"))
        if path and (heard := self._callers.get(path[-1].id)):
            self._callers[path[-1].id] = clock.now(), *heard[1:]

    def _refuse(self, loop: _Path) -> None:
        text = f"Gateways call each other in a loop: {_describe(loop)}. {_REMEDY}"
        if clock.now() >= self._quiet_until:
            self._quiet_until = clock.now() + _LOG_EVERY
            logger.error("%s", text)
        raise HTTPError(508, text)

    def _own_path(self, server: str) -> _Path:
        if not (self._listens or self._listening_ancestors):
            return ()
        if server not in self._hops:
            hop = self._hops[server] = _hop(self._id, server, f'"{server}"')
            self._servers[hop.id] = server
        return *self._listening_ancestors, self._hops[server]
