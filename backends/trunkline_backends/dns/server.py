"""The `dns_lookup` tool and the server's options."""

import argparse
import os
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import Annotated
from urllib.parse import urlsplit

from mcp.server import MCPServer
from mcp.types import CallToolResult, ToolAnnotations
from pydantic import Field

from trunkline_backends.basics import VERSION
from trunkline_backends.dns.answer import Lookup, Provider, to_result
from trunkline_backends.dns.question import USUAL_TYPES, parse_question
from trunkline_backends.dns.resolver import ask_resolver

_API_URL = "https://api.hackertarget.com/dnslookup/"
# The gateway sets this for every server that it starts.
_GATEWAY_VARIABLE = "TRUNKLINE_VIA"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--provider",
        choices=("system", "hackertarget"),
        default="system",
        help="hackertarget takes an optional key from $HACKERTARGET_API_KEY (default: system)",
    )
    parser.add_argument(
        "--resolver",
        metavar="HOST[:PORT]",
        type=_resolver_address,
        help="ask this resolver, not the system's",
    )
    parser.add_argument(
        "--api-url", metavar="URL", type=_web_address, help=f"HackerTarget's endpoint (default: {_API_URL})"
    )
    parser.add_argument(
        "--no-cache", action="store_true", help="keep no answers, as when a gateway starts the server"
    )


def build(options: argparse.Namespace) -> MCPServer:
    ask = _provider(options)
    # A second cache behind the gateway's would outlast its refreshes and `trunkline cache clear`.
    if not (options.no_cache or _GATEWAY_VARIABLE in os.environ):
        from trunkline_backends.dns.cache import AnswerCache

        ask = AnswerCache(ask).ask
    server = MCPServer("dns", version=VERSION)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True, open_world_hint=True))
    async def dns_lookup(
        domain: Annotated[
            str, Field(description="A domain name, a URL, or an IP address to look up in reverse")
        ],
        types: Annotated[
            list[str] | None, Field(description=f"Record types; by default {', '.join(USUAL_TYPES)}")
        ] = None,
    ) -> Annotated[CallToolResult, Lookup]:
        """Look up the DNS records of a domain, or the host name of an IP address."""
        question = parse_question(domain, types or [])
        return to_result(question, await ask(question))

    return server


def _provider(options: argparse.Namespace) -> Provider:
    # An option that was ignored would send queries somewhere other than where its writer meant.
    if options.provider == "system":
        if options.api_url:
            sys.exit("--api-url needs --provider hackertarget.")
        return partial(ask_resolver, options.resolver)
    if options.resolver:
        sys.exit("--resolver has no effect on --provider hackertarget. Leave one of them out.")
    from trunkline_backends.dns.hackertarget import KEY_VARIABLE, HackerTarget

    return HackerTarget(options.api_url or _API_URL, os.environ.get(KEY_VARIABLE, "").strip()).ask


def _web_address(text: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text
    raise argparse.ArgumentTypeError(f"is not a web address; write it like {_API_URL}")


def _resolver_address(text: str) -> tuple[str, int]:
    is_bare_ipv6 = text.count(":") > 1 and "[" not in text
    try:
        parts = urlsplit(f"//[{text}]" if is_bare_ipv6 else f"//{text}")
        found = socket.getaddrinfo(parts.hostname or "", None, type=socket.SOCK_DGRAM)
        # A name such as localhost has both kinds of address, and resolvers mostly listen on IPv4.
        return str(min(found, key=lambda entry: entry[0])[4][0]), parts.port or 53
    except (ValueError, OSError) as error:
        raise argparse.ArgumentTypeError(
            f"{text!r}: {error}; write it like 192.0.2.53 or [::1]:5353"
        ) from None
