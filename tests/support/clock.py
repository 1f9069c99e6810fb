"""Moves a gateway's clock, so that no test sleeps through a timeout.

In this process, call `advance` and `stopped` of `trunkline.util.clock`. For a gateway in its own process:

    gateway = gateways.http(config, env=movable(tmp_path))
    advance(gateway, 60)

`movable` has that process load this file as its `sitecustomize`, which then waits for orders.
"""

import os
import socket
import sys
import threading
from pathlib import Path

_FOLDER = "TEST_CLOCK_FOLDER"


def movable(folder):
    """Return the environment of a gateway whose clock `advance` can move."""
    folder = Path(folder) / "clock"
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(Path(__file__).read_text())
    return {"PYTHONPATH": str(folder), _FOLDER: str(folder)}


def advance(gateway, seconds):
    """Return once the gateway's clock has moved. What is then due follows within a moment."""
    port = int(Path(gateway.env[_FOLDER], f"{gateway.process.pid}.port").read_text())
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"%f\n" % seconds)
        assert connection.recv(1)


def _obey(listener):
    while True:
        with listener.accept()[0] as connection:
            sys.modules["trunkline.util.clock"].advance(float(connection.recv(100)))
            connection.sendall(b".")


if __name__ == "sitecustomize" and (_folder := os.environ.pop(_FOLDER, None)):
    _listener = socket.create_server(("127.0.0.1", 0))
    Path(_folder, f"{os.getpid()}.port").write_text(str(_listener.getsockname()[1]))
    threading.Thread(target=_obey, args=[_listener], daemon=True).start()
