"""The workspace's tools, resources, prompt and options."""

import argparse
import logging
import mimetypes
import os
import shutil
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from anyio.to_thread import run_sync
from mcp.server import MCPServer
from mcp.server.lowlevel.helper_types import ReadResourceContents
from mcp.server.mcpserver.exceptions import ResourceNotFoundError, ToolError
from mcp.types import Resource, ToolAnnotations

from trunkline_backends.basics import READS, VERSION
from trunkline_backends.workspace import files
from trunkline_backends.workspace.commands import Commands

# Clients get the list in one message, and show it in a menu.
_MOST_LISTED = 5000


class Workspace(MCPServer):
    """A server whose resources are the files that the root holds at the time of asking."""

    def __init__(self, root: Path) -> None:
        super().__init__("workspace", version=VERSION)
        self._root = root

    async def list_resources(self) -> list[Resource]:
        paths = await run_sync(lambda: list(islice(files.walk(self._root), _MOST_LISTED + 1)))
        if len(paths) > _MOST_LISTED:
            logging.warning(
                "Only the %d shallowest files are listed; the rest can still be read.", _MOST_LISTED
            )
        return [
            Resource(uri=path.as_uri(), name=path.relative_to(self._root).as_posix())
            for path in paths[:_MOST_LISTED]
        ]

    async def read_resource(self, uri: Any, context: Any = None) -> list[ReadResourceContents]:
        if not str(uri).startswith("file:///"):
            raise ResourceNotFoundError(f"Unknown resource: {uri}")
        path = url2pathname(urlsplit(str(uri)).path)
        content = await run_sync(files.read, self._root, path)
        mime_type = mimetypes.guess_type(path)[0]
        try:
            return [ReadResourceContents(content.decode("utf-8-sig"), mime_type or "text/plain")]
        except UnicodeDecodeError:
            return [ReadResourceContents(content, mime_type or "application/octet-stream")]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", metavar="FOLDER", type=_folder, required=True, help="the folder to serve")
    parser.add_argument(
        "--allow",
        metavar="PROGRAM",
        type=_program,
        action="extend",
        nargs="+",
        default=[],
        help="offer run_command, for these programs with any arguments",
    )
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=_seconds, default=30, help="the limit on a command (default: 30)"
    )


def build(options: argparse.Namespace) -> MCPServer:
    server = Workspace(options.root)

    @server.tool(annotations=READS, structured_output=False)
    def read_file(path: str) -> str:
        """Read a text file. The path starts from the workspace's root."""
        try:
            return files.read(options.root, path).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ToolError(f"{path!r} is not UTF-8 text. Read it as a resource to get its bytes.") from None

    @server.prompt()
    def code_review(language: str, focus: str = "correctness and clarity") -> str:
        """Ask for a review of the workspace's code."""
        return (
            f"Review the {language} code in this workspace, with a focus on {focus}. "
            "For each finding give the file and line, why it matters, and a fix."
        )

    if options.allow:
        commands = Commands(options.root, dict(options.allow), options.timeout)

        @server.tool(
            description=f"Run one of these programs in the workspace's root: {', '.join(commands.programs)}. "
            "Quotes group words. There is no shell, so no pipes, redirection, variables or wildcards.",
            annotations=ToolAnnotations(read_only_hint=False, destructive_hint=True),
            structured_output=False,
        )
        async def run_command(command: str) -> str:
            return await commands.run(command)

    return server


def _folder(text: str) -> Path:
    path = os.path.expanduser(text)
    # An empty value, as from an unset variable, must not come to mean the working directory.
    if not os.path.isdir(path):
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder")
    return Path(path).resolve()


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0; write it like 30")


def _program(name: str) -> tuple[str, str]:
    path = shutil.which(name)
    if path is None:
        raise argparse.ArgumentTypeError(f"{name!r} is not a program on PATH; install it or give its path")
    if path.lower().endswith((".bat", ".cmd")):
        raise argparse.ArgumentTypeError(f"{path} would run in a shell; allow the program that it starts")
    return name, os.path.abspath(path)
