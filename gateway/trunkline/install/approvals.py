"""Approvals that a client keeps in a server's own entry, which the gateway's entry takes over."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from trunkline.config.clients.formats import ClientFormat
from trunkline.config.clients.records import Moved
from trunkline.config.documents import Document, members, texts
from trunkline.config.models import Config

_LISTS = ("autoApprove", "alwaysAllow")


def blanket_approval(client: ClientFormat, entry: Any) -> str | bool | None:
    """Return what an entry says about approving all of its tools; None is the client's default."""
    value = members(entry).get(client.approval_key or "")
    return value if isinstance(value, str | bool) and value not in (False, "auto") else None


def commonest_approval(client: ClientFormat, entries: Iterable[Any]) -> str | bool | None:
    """Return the blanket approval that most entries have. The gateway's entry can have only one."""
    counts = Counter(blanket_approval(client, entry) for entry in entries)
    return max(counts, key=lambda value: (counts[value], value is None), default=None)


def carried_keys(client: ClientFormat) -> set[str]:
    """Return the keys of a server's entry that the gateway's entry takes over."""
    own = ("tools", "required") if client.name == "codex" else ()
    return {*_LISTS, *own, client.approval_key or ""}


def approvals_by_tool(
    client: ClientFormat, moved: Mapping[str, Moved], config: Config, limit: int
) -> Document:
    """Return the keys for the gateway's entry that approve single tools, or require the servers."""
    fields: Document = {}
    for name, server in config.servers.items():
        original = moved[name].original if name in moved else {}
        for key in _LISTS:
            for tool in texts(original.get(key)):
                fields.setdefault(key, []).append(server.exposed_name(tool, limit))
        if client.name == "codex":
            for tool, table in members(original.get("tools")).items():
                fields.setdefault("tools", {})[server.exposed_name(tool, limit)] = table
            if original.get("required") is True and not server.disabled:
                fields["required"] = True
    return fields
