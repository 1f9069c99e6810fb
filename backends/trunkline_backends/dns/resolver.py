"""Answers from a DNS resolver."""

import asyncio

import dns.asyncresolver
import dns.exception
import dns.name
import dns.rcode
import dns.resolver
from dns.message import Message
from dns.rdtypes.ANY.SOA import SOA
from mcp.server.mcpserver.exceptions import ToolError

from trunkline_backends.dns.answer import Answer, Record
from trunkline_backends.dns.question import Question

_TIMEOUT = 5


async def ask_resolver(address: tuple[str, int] | None, question: Question) -> dict[str, Answer]:
    """Ask the resolver at `address`, or else the system's, for all of a question's types at once."""
    resolver = _resolver(address)
    name = dns.name.from_text(question.name)
    outcomes = await asyncio.gather(*(_ask(resolver, name, kind) for kind in question.types))
    return dict(zip(question.types, map(_answer, outcomes), strict=True))


def _answer(reply: Message | str) -> Answer:
    if isinstance(reply, str):
        return Answer([], 0, failure=reply)
    records = [
        Record(name=rrset.name.to_text(omit_final_dot=True), type=rrset.rdtype.name, value=item.to_text())
        for rrset in reply.answer
        for item in rrset
    ]
    exists = reply.rcode() != dns.rcode.NXDOMAIN
    ttls = [rrset.ttl for rrset in reply.answer]
    if not (records and exists):
        ttls.append(_negative_ttl(reply))
    return Answer(records, min(ttls), exists)


def _resolver(address: tuple[str, int] | None) -> dns.asyncresolver.Resolver:
    # Made for each lookup, because a laptop's resolver changes with its network.
    try:
        resolver = dns.asyncresolver.Resolver(configure=address is None)
    except dns.resolver.NoResolverConfiguration:
        raise ToolError("This system has no DNS resolver. Start the server with --resolver HOST.") from None
    if address is not None:
        resolver.port = address[1]
        resolver.nameservers = [address[0]]
    return resolver


async def _ask(resolver: dns.asyncresolver.Resolver, name: dns.name.Name, kind: str) -> Message | str:
    """Return the reply, or why there is none."""
    try:
        return (await resolver.resolve(name, kind, raise_on_no_answer=False, lifetime=_TIMEOUT)).response
    except dns.resolver.NXDOMAIN as error:
        reply: Message = error.response(name)  # type: ignore[no-untyped-call]
        return reply
    except dns.exception.Timeout:
        return f"the resolver did not answer in {_TIMEOUT} s"
    except dns.exception.DNSException as error:
        return str(error)


def _negative_ttl(reply: Message) -> int:
    """Return how long an absence holds. Without an SOA record it may not be cached (RFC 2308)."""
    limits = (
        min(rrset.ttl, soa.minimum) for rrset in reply.authority for soa in rrset if isinstance(soa, SOA)
    )
    return min(limits, default=0)
