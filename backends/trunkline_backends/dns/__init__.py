"""DNS lookups, through the system's resolver or the HackerTarget API."""

from trunkline_backends.dns.server import add_options, build

__all__ = ["add_options", "build"]
