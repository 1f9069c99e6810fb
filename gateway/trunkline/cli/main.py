"""The `trunkline` command. Each subcommand's module is imported only when it is the one that runs."""

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Callable

from trunkline.config.errors import ConfigError
from trunkline.version import __version__
from trunkline_backends.main import SERVERS, address

_EXAMPLES = """examples:
  trunkline call hello__hello name=Alice    try a bundled server
  trunkline install cursor                  put a client's servers behind one entry
  trunkline add time -- uvx mcp-server-time add a server
  trunkline serve --http 8000               serve on http://127.0.0.1:8000/mcp
"""
_CONFIG = (
    "a config file, an MCP client's own file, or the name of an installed client"
    " (default: $TRUNKLINE_CONFIG, then config.json in your config folder, then the bundled servers)"
)
# These accept `--config`, so that an alias may always pass it, but read none.
_WITHOUT_CONFIG = ("uninstall", "cache", "clear", "backend", "secret", "set", "logs")


def _parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="trunkline",
        description="An MCP gateway: one server in front of many.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    root.add_argument("--version", action="version", version=f"trunkline {__version__}")
    root.add_argument("--config", metavar="FILE", help=_CONFIG)
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(
        name: str, summary: str, under: "argparse._SubParsersAction[argparse.ArgumentParser]" = commands
    ) -> argparse.ArgumentParser:
        parser = under.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        told = argparse.SUPPRESS if name in _WITHOUT_CONFIG else _CONFIG
        if name == "install":
            told = "share this config, or that of this installed client, in place of one of the client's own"
        parser.add_argument("--config", metavar="FILE", help=told, default=argparse.SUPPRESS)
        return parser

    serve = command("serve", "serve MCP on standard input and output, or on HTTP")
    serve.add_argument(
        "--http", metavar="[HOST:]PORT", type=address, help="serve at /mcp; HOST is 127.0.0.1 unless given"
    )
    serve.add_argument(
        "--log-level", choices=["debug", "info", "warning", "error"], default="info", help="default: info"
    )

    serve.add_argument("--log-format", choices=["text", "json"], default="text", help="default: text")
    serve.add_argument("--toolset", metavar="NAME", help="serve only this one of the config's toolsets")

    listing = command("list", "show the tools, prompts and resources of all servers")
    listing.add_argument("--json", action="store_true", help="print the full definitions")

    call = command("call", "call a tool and print its result")
    call.add_argument("tool", metavar="TOOL", help="a name that `list` shows")
    call.add_argument(
        "pairs", metavar="KEY=VALUE", nargs="*", help="VALUE is JSON unless the tool takes a string there"
    )
    call.add_argument("--json", action="store_true", help="print the whole result")

    check = command("check", "validate the config, start each server and report on it")
    check.add_argument("--json", action="store_true", help="print the report as JSON")
    check.add_argument("--no-start", action="store_true", help="only read the config")

    install = command("install", "move a client's servers behind one Trunkline entry")
    install.add_argument(
        "target", metavar="CLIENT-or-FILE", nargs="?", help="without it, the clients found are shown"
    )
    install.add_argument("--url", help="write an entry for a team's gateway instead")
    uninstall = command("uninstall", "give a client its servers back")
    uninstall.add_argument("target", metavar="CLIENT-or-FILE")
    for each in (install, uninstall):
        each.add_argument("--yes", action="store_true", help="do not ask first")

    _server_commands(command)

    approve = command("approve", "show the recorded changes to pinned tools, and accept them")
    approve.add_argument("server", metavar="SERVER", nargs="?", help="default: all servers")
    approve.add_argument("--yes", action="store_true", help="do not ask first")

    command("login", "log in to a remote server that uses OAuth").add_argument("server", metavar="SERVER")
    command("logout", "forget a login, and revoke it").add_argument("server", metavar="SERVER")

    ui = command("ui", "open the console of a running gateway")
    ui.add_argument("--pid", type=int, help="which gateway, as `status` shows it")
    ui.add_argument("--no-browser", action="store_true", help="only print the link")

    keys = command("key", "manage a team's keys").add_subparsers(
        dest="action", metavar="ACTION", required=True
    )
    add = command("add", "make a key and print it, this once", keys)
    add.add_argument("user", metavar="USER")
    add.add_argument("--role", action="append", required=True, help="a role from the config; may be repeated")
    add.add_argument("--expires", metavar="WHEN", help="a lifetime such as 90d or 12h, or a date")
    add.add_argument("--name", metavar="LABEL", default="", help="what the key is for")
    command("list", "show who has keys", keys)
    revoke = command("revoke", "end all of a user's keys, sign-ins and connections", keys)
    revoke.add_argument("user", metavar="USER")
    revoke.add_argument("--id", help="end only this key; `key list` shows the ids")

    cache = command("cache", "manage a running gateway's cache").add_subparsers(
        dest="action", metavar="ACTION", required=True
    )
    clear = command("clear", "empty the cache; with `auth` on, put an admin's key in $TRUNKLINE_KEY", cache)
    clear.add_argument("server", metavar="SERVER", nargs="?", help="default: all servers")
    clear.add_argument("--url", required=True, help="the gateway's address")

    backend = command("backend", "run one bundled server on its own")
    backend.add_argument("name", metavar="NAME", choices=SERVERS, help=", ".join(SERVERS))
    backend.add_argument(
        "options", nargs=argparse.REMAINDER, help="--http PORT, and the server's own; see NAME --help"
    ).required = False
    return root


def _server_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    add = command("add", "add or replace a server, and start it once")
    add.usage = (
        '%(prog)s NAME [--env K=V] [--header "K: V"] [--singleton] [--yes] [--url URL | -- COMMAND...]'
    )
    add.epilog = "Without a URL or a command, the options change a server that is there, as for a new token."
    add.add_argument("name", metavar="NAME")
    add.add_argument("--url", help="the address of a remote server")
    add.add_argument("--env", metavar="K=V", action="append", default=[], help="may be repeated")
    add.add_argument("--header", metavar='"K: V"', action="append", default=[], help="may be repeated")
    add.add_argument("--singleton", action="store_true", help="run one process of it for all your windows")
    add.add_argument("--yes", action="store_true", help="replace a server of that name without asking")
    command("remove", "remove a server").add_argument("name", metavar="NAME")
    command("enable", "turn a disabled server on").add_argument("name", metavar="NAME")
    command("disable", "turn a server off, and keep its settings").add_argument("name", metavar="NAME")

    secrets = command("secret", "keep secrets in the system's keychain, for ${secret:NAME}").add_subparsers(
        dest="action", metavar="ACTION", required=True
    )
    command("set", "save the secret that is on standard input", secrets).add_argument("name", metavar="NAME")
    command("list", "show the names", secrets)
    command("remove", "delete a secret", secrets).add_argument("name", metavar="NAME")

    status = command("status", "show your running gateways, and how each server is doing")
    status.add_argument("--json", action="store_true", help="print it as JSON")
    logs = command("logs", "show your gateways' logs and the calls made, also after they have ended")
    logs.add_argument("server", metavar="SERVER", nargs="?", help="default: all servers")
    logs.add_argument("--follow", "-f", action="store_true", help="go on printing new lines")


def _parse() -> argparse.Namespace:
    parser, words = _parser(), sys.argv[1:]
    # What follows `add NAME --` is a server's command line, with options of its own.
    end = words.index("--") if "--" in words else len(words)
    is_add = "add" in words[:end] and "key" not in words[: words.index("add")]
    args, rest = parser.parse_known_args(words[:end] if is_add else words)
    if args.command == "add":
        args.words = words[end + 1 :]
        if rest:
            parser.error(f"unrecognized arguments: {rest[0]}. A server's command goes after --")
    elif is_add and end < len(words):
        args, rest = parser.parse_known_args(words)
    # argparse takes no more KEY=VALUE once it has met an option.
    if args.command == "call" and not any(word.startswith("-") for word in rest):
        args.pairs = [*args.pairs, *rest]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return args


def _open_standard_streams() -> None:
    """Point closed standard streams at the null device, or the next file or socket would take their place."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        try:
            os.fstat(fd)
        except OSError:
            # The lowest free number is the one that is given out.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(fd, "w" if fd else "r", closefd=False))


def main() -> None:
    # Imports make many objects and next to no garbage, so looking for some would only slow the start.
    gc.set_threshold(200_000)
    _open_standard_streams()
    args = _parse()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Names and results are in any script, whatever the locale of a pipe says.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = importlib.import_module(f"trunkline.cli.{args.command}").run(args)
        sys.stdout.flush()
    except ConfigError as error:
        print(f"trunkline: {error}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    # Otherwise Python goes through every object several times on its way out.
    gc.freeze()
    sys.exit(status)
