"""Makes a DNS question of what people paste."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import dns.exception
import dns.name
import dns.rdatatype
from mcp.server.mcpserver.exceptions import ToolError

USUAL_TYPES = ("A", "AAAA", "CNAME", "MX", "NS", "TXT", "SOA")
# Each type is a query of its own, all sent at once.
_MOST_TYPES = 20
# Underscores are for names like _dmarc.example.com, the star for a wildcard's own records.
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]+\.)+")


@dataclass(frozen=True)
class Question:
    """A name in its canonical form, and the record types that are wanted for it."""

    # In ASCII and lower case, without the final dot.
    name: str
    types: tuple[str, ...]
    # Set for a reverse lookup.
    address: str | None = None


def parse_question(domain: str, types: list[str]) -> Question:
    """Raise a `ToolError` that says what to write instead, if the arguments make no question."""
    try:
        host = _host(domain.strip())
        with suppress(ValueError):
            address = ipaddress.ip_address(host.partition("%")[0])
            return Question(address.reverse_pointer, ("PTR",), str(address))
        name = dns.name.from_unicode(host, idna_codec=dns.name.IDNA_2008_Practical).to_text().lower()
        if not _NAME.fullmatch(name):
            raise ValueError("it is empty, or has a character that names cannot have")
    except (ValueError, dns.exception.DNSException) as error:
        raise ToolError(
            f"{domain[:100]!r} is not a domain name: {str(error)[:200].rstrip('.')}. "
            "Give one name such as example.com, a URL or an IP address."
        ) from None
    wanted = tuple(dict.fromkeys(map(_record_type, types)))
    if len(wanted) > _MOST_TYPES:
        raise ToolError(f"Ask for at most {_MOST_TYPES} record types at once.")
    return Question(name.removesuffix("."), wanted or USUAL_TYPES)


def _host(text: str) -> str:
    with suppress(ValueError):
        return str(ipaddress.IPv6Address(text))
    # `urlsplit` drops tabs and line breaks, which would join a list of names into one.
    if re.search(r"[\t\r\n]", text):
        raise ValueError("it has several parts")
    has_scheme = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]*:)?//", text)
    return urlsplit(text if has_scheme else f"//{text}").hostname or ""


def _record_type(text: str) -> str:
    with suppress(ValueError, dns.exception.DNSException):
        kind = dns.rdatatype.from_text(text.strip())
        if not dns.rdatatype.is_metatype(kind):
            return dns.rdatatype.to_text(kind)
    raise ToolError(
        f"{text[:100]!r} is not a record type that can be looked up. "
        f"Use types such as {', '.join(USUAL_TYPES)}, SRV or CAA, or leave `types` out."
    )
