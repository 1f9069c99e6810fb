"""What the bundled servers have in common."""

from importlib.metadata import version

from mcp.types import ToolAnnotations

VERSION = version("trunkline")

READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
