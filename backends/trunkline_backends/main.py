"""Runs one bundled server, on stdio or HTTP."""

import argparse
import importlib
import logging
import socket
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcp.server import MCPServer

# Each is a module with `add_options(parser)`, if it has any, and `build(options)`.
SERVERS = ("counter", "dns", "hello", "workspace")


def main(argv: list[str]) -> None:
    """Serve `NAME [--http [HOST:]PORT] [its options]` until the input ends or a signal arrives."""
    chooser = argparse.ArgumentParser(prog="trunkline backend", description="Run one bundled server.")
    chooser.add_argument("name", choices=SERVERS)
    name = chooser.parse_args(argv[:1]).name
    module = importlib.import_module(f"trunkline_backends.{name}")

    parser = argparse.ArgumentParser(prog=f"trunkline backend {name}", description=module.__doc__)
    parser.add_argument(
        "--http", metavar="[HOST:]PORT", type=address, help="serve Streamable HTTP at /mcp instead of stdio"
    )
    if hasattr(module, "add_options"):
        module.add_options(parser)
    options = parser.parse_args(argv[1:])

    # Set before the SDK can: at its level, INFO, httpx would log each URL with the API key in it.
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(name)s: %(message)s")
    server = module.build(options)
    with suppress(KeyboardInterrupt):
        if options.http is None:
            server.run()
        else:
            _serve_http(server, *options.http)


def address(text: str) -> tuple[str, int]:
    """Read the value of `--http`."""
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdecimal() and int(port) < 2**16):
        raise argparse.ArgumentTypeError(
            f"{text!r} has no port from 0 to 65535; write it like 8000 or 127.0.0.1:8000"
        )
    return host.strip("[]") or "127.0.0.1", int(port)


def _serve_http(server: "MCPServer", host: str, port: int) -> None:
    import uvicorn

    ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ipv6 else socket.AF_INET)
    except OSError as error:
        sys.exit(f"Cannot listen on {host} port {port}: {error.strerror}. Give --http another address.")
    shown = f"[{host}]" if ipv6 else host
    print(f"Listening on http://{shown}:{listener.getsockname()[1]}/mcp", file=sys.stderr, flush=True)
    # A client's open stream never ends by itself, so it must not hold up shutdown.
    config = uvicorn.Config(
        server.streamable_http_app(host=host), log_config=None, timeout_graceful_shutdown=1
    )
    if sys.platform == "win32":
        # The default loop closes its listener when a client resets while being accepted (cpython#93821).
        config.loop = "asyncio:SelectorEventLoop"
    uvicorn.Server(config).run([listener])
