"""Moves a gateway's clock, so that no test sleeps through a timeout, and stops it, so that none overruns one.

In this process, use `skip`, and `stopped` of `trunkline.util.clock`. For a gateway in its own process:

    gateway = gateways.http(config, env=movable(tmp_path))
    with stopped(gateway):
        ...
        advance(gateway, 60)

`movable` has that process load this file as its `sitecustomize`, which then waits for orders.
A gateway closes HTTP connections that have been idle for 75 s, by that clock too.
"""

import asyncio
import os
import socket
import sys
import threading
import traceback
from contextlib import ExitStack, contextmanager
from pathlib import Path

_FOLDER = "TEST_CLOCK_FOLDER"
# Enough for a timer to wake its task, and for that task to wake others.
_TURNS = 20


async def skip(seconds):
    """Move this process's clock, and let the timers run that are then due."""
    from trunkline.util import clock

    clock.advance(seconds)
    for _ in range(_TURNS):
        await asyncio.sleep(0)


def movable(folder):
    """Return the environment of a gateway whose clock obeys, once the gateway listens or has answered."""
    folder = Path(folder) / "clock"
    folder.mkdir(exist_ok=True)
    if not (script := folder / "sitecustomize.py").exists():
        script.write_text(Path(__file__).read_text())
    return {"PYTHONPATH": str(folder), _FOLDER: str(folder)}


def advance(gateway, seconds):
    """Like `skip`, in a gateway's own process."""
    _order(gateway, str(seconds))


@contextmanager
def stopped(gateway):
    """Have the gateway's timeouts, pauses and sweeps wait for `advance`."""
    _order(gateway, "stop")
    try:
        yield
    finally:
        if gateway.process.poll() is None:
            _order(gateway, "go")


async def fast_forward(gateway, work, step=1):
    """Advance the clock in steps until `work` is done, for a timer whose start no event shows."""
    from tests.support.polling import eventually

    task = asyncio.ensure_future(work)
    await eventually(lambda: task.done() or advance(gateway, step), 60)
    return task.result()


def _order(gateway, order):
    port = int(Path(gateway.env[_FOLDER], f"{gateway.process.pid}.port").read_text())
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(order.encode())
        assert connection.recv(1)


def _obey(listener):
    stops = ExitStack()

    async def carry_out(order):
        if order == b"stop":
            stops.enter_context(sys.modules["trunkline.util.clock"].stopped())
        elif order == b"go":
            stops.close()
        else:
            await skip(float(order))

    while True:
        with listener.accept()[0] as connection:
            asyncio.run_coroutine_threadsafe(carry_out(connection.recv(100)), _main_loop()).result()
            connection.sendall(b".")


def _main_loop():
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
    owners = [frame.f_locals["self"] for frame, _ in frames if frame.f_code is asyncio.Runner.run.__code__]
    return owners[0].get_loop()


if __name__ == "sitecustomize" and (_folder := os.environ.pop(_FOLDER, None)):
    _listener = socket.create_server(("127.0.0.1", 0))
    Path(_folder, f"{os.getpid()}.port").write_text(str(_listener.getsockname()[1]))
    threading.Thread(target=_obey, args=[_listener], daemon=True).start()
