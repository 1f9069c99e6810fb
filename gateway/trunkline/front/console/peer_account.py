"""Tells on Linux whose program is at the other end of a loopback connection."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def is_own_account(peer_port: int, own_port: int) -> bool:
    """Root counts too: it can read everything anyway, and WSL's relay for a Windows browser is root's."""
    if sys.platform != "linux":
        return True
    accounts, ports = set(), (f"{peer_port:04X}", f"{own_port:04X}")
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for row in Path("/proc/net", table).read_text().splitlines()[1:]:
                _, local, remote, _, _, _, _, account, _, inode, *_ = row.split()
                # A socket that its program has closed has no inode, and is listed as root's.
                if (local[-4:], remote[-4:]) == ports and inode != "0":
                    accounts.add(int(account))
    return bool(accounts) and accounts <= {os.geteuid(), 0}
