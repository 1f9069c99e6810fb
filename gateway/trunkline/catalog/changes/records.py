"""Pins and recorded changes in the lasting store, for gateways, `approve` and the console.

Every function may raise `StoreUnavailable`.
"""

import asyncio
import secrets
from collections.abc import Collection, Iterable
from typing import TypeVar
from urllib.parse import quote, unquote

import msgspec
from msgspec import Raw, Struct

from trunkline.catalog.changes.definitions import Definitions, ToolChange, describe
from trunkline.config.models import Config, ServerConfig
from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import Store, lasting_name
from trunkline.protocol.wire import decode, encode

T = TypeVar("T")

# Gets a new value whenever running gateways have to read their pins again.
VERSION_KEY = "pins-version"
_CHANGES_KEPT, _DIFFERENCES_KEPT, _LONGEST_KEPT = 100, 20, 2000


class Withheld(Struct):
    """A definition that waits for approval."""

    definition: Raw
    since: float


class PinRecord(Struct):
    """One server's pins, or one user's where each has their own list."""

    approved: Definitions
    withheld: dict[str, Withheld] = {}


_record = msgspec.json.Decoder(PinRecord)
_history = msgspec.json.Decoder(list[ToolChange])


def pin_key(server: ServerConfig, user: str) -> str:
    return f"pins/{lasting_name(server)}/{quote(user, safe='@')}"


def read_record(stored: bytes) -> PinRecord:
    return _read(_record, stored)


def _read(decoder: msgspec.json.Decoder[T], stored: bytes) -> T:
    try:
        return decode(decoder, stored)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise StoreUnavailable("A record of tool definitions is damaged.") from None


async def tell_gateways(store: Store) -> None:
    await store.set(VERSION_KEY, secrets.token_bytes(12))


async def add_to_history(store: Store, server: ServerConfig, changes: list[ToolChange]) -> None:
    kept = [_shortened(change) for change in changes[:_CHANGES_KEPT]]
    ids = {change.id for change in kept}

    def add(old: bytes | None) -> bytes:
        earlier = [change for change in _read(_history, old or b"[]") if change.id not in ids]
        return encode([*earlier, *kept][-_CHANGES_KEPT:])

    await store.update(f"changes/{lasting_name(server)}", add)


def _shortened(change: ToolChange) -> ToolChange:
    def cut(text: str | None) -> str | None:
        return text if text is None or len(text) <= _LONGEST_KEPT else f"{text[:_LONGEST_KEPT]}…"

    differences = [
        msgspec.structs.replace(each, path=each.path[:200], before=cut(each.before), after=cut(each.after))
        for each in change.differences[:_DIFFERENCES_KEPT]
    ]
    return msgspec.structs.replace(change, tool=cut(change.tool), differences=differences)


async def changes_of(store: Store, config: Config, server: str | None = None) -> list[ToolChange]:
    """Return the changes that wait for approval, and then the latest of the others, oldest first."""
    servers = [each for each in config.servers.values() if server in (None, each.name)]
    changes: list[ToolChange] = []
    for each, key, user in await _pinned(store, servers):
        if stored := await store.get(key):
            changes += (await asyncio.to_thread(_waiting, each, user, read_record(stored))).values()
    for each in servers:
        changes += _read(_history, await store.get(f"changes/{lasting_name(each)}") or b"[]")
    return changes


async def approve(store: Store, config: Config, ids: Collection[str]) -> int:
    """Approve the changes of these ids, and return how many. One that has changed again has another id."""
    count = 0
    for server, key, user in await _pinned(store, config.servers.values()):
        while stored := await store.get(key):
            record = read_record(stored)
            waiting = await asyncio.to_thread(_waiting, server, user, record)
            if not (subjects := [subject for subject, change in waiting.items() if change.id in ids]):
                break
            record.approved |= {subject: record.withheld.pop(subject).definition for subject in subjects}
            if await store.compare_and_set(key, stored, encode(record)):
                count += len(subjects)
                await tell_gateways(store)
                break
    return count


async def _pinned(store: Store, servers: Iterable[ServerConfig]) -> list[tuple[ServerConfig, str, str]]:
    return [
        (server, key, unquote(key.rpartition("/")[2]))
        for server in servers
        if server.pin
        for key in await store.keys(pin_key(server, ""))
    ]


def _waiting(server: ServerConfig, user: str, record: PinRecord) -> dict[str, ToolChange]:
    return {subject: withheld_change(server, user, record, subject) for subject in record.withheld}


def withheld_change(server: ServerConfig, user: str, record: PinRecord, subject: str) -> ToolChange:
    withheld = record.withheld[subject]
    change = describe(
        server.name, user, subject, record.approved.get(subject), withheld.definition, withheld.since
    )
    change.withheld = True
    return change
