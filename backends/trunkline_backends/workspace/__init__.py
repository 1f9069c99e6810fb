"""The files of one folder, and chosen programs run in it."""

from trunkline_backends.workspace.server import add_options, build

__all__ = ["add_options", "build"]
