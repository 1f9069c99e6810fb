"""A small MCP server for tests, which needs only the standard library and so starts at once.

    {"mcpServers": {"a": entry(), "b": entry(LEGACY, label="b", timeout=5)}}

    with listening("http", MODERN) as url: ...

`Options` lists what can be set, and `scripted_tools` what the server offers.
"""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[2])

from tests.support.scripted_server import LEGACY, MODERN, REVISIONS, Options

__all__ = ["LEGACY", "MODERN", "REVISIONS", "command", "entry", "listening"]


def command(revision=None, **options):
    """The command line of a server that is held to one revision, or speaks all five."""
    return [sys.executable, "-S", __file__, json.dumps({"revision": revision, **options})]


def entry(revision=None, **settings):
    """A config entry for a server on stdio. Settings that are not `Options` become keys of the entry."""
    options = {name: settings.pop(name) for name in list(settings) if name in vars(Options)}
    program, *args = command(revision, **options)
    return {"command": program, "args": args, **settings}


@contextmanager
def listening(transport, revision=None, **options):
    """Run a server on a loopback port and give its URL."""
    import subprocess

    argv = command(revision, transport=transport, **options)
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


if __name__ == "__main__":
    from tests.support.scripted_server import Server
    from tests.support.scripted_tools import offer

    Server(offer, Options(**json.loads(sys.argv[1]))).serve()
