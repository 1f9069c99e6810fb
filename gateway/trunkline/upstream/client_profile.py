"""What a gateway knows of its clients before a call, and so can tell a server when it starts."""

import asyncio
from typing import Any, Self

from trunkline.core.call import Client
from trunkline.protocol.wire import value_of

# Among many clients a call that hangs holds what others need. A single client sets its own deadline.
_TIMEOUT_AMONG_MANY = 300.0


class ClientProfile:
    """The clients of one gateway: many unknown ones, or a single one whose capabilities servers are told."""

    def __init__(self, *, single: bool = False, follows_era: bool = False) -> None:
        self.single = single
        self.is_command = False
        # Whether the command runs on an installed client's config, which is served on stdio.
        self.is_for_installed = False
        self.default_timeout = None if single else _TIMEOUT_AMONG_MANY
        # The single client, once it has spoken.
        self.client: Client | None = None
        self.capabilities: dict[str, Any] = {}
        self.known = asyncio.Event()
        self._follows_era = follows_era
        self._last_seen: dict[str, Any] | None = None

    @classmethod
    def of_stdio(cls) -> Self:
        return cls(single=True, follows_era=True)

    @classmethod
    def of_command(cls, client: Client, *, is_for_installed: bool = False) -> Self:
        profile = cls(single=True)
        profile.is_command, profile.is_for_installed = True, is_for_installed
        profile.introduce(client)
        return profile

    @property
    def prefers_legacy(self) -> bool:
        """Whether a server that speaks both eras is to be spoken to in the older one."""
        return self._follows_era and self.client is not None and not self.client.modern

    def introduce(self, client: Client) -> bool:
        """Take the sender of an `initialize` or of a modern request. Return whether servers should hear anew.

        An `initialize` replaces what was known. A modern request speaks for itself alone, so it only adds.
        """
        if not self.single or (client.modern and client.capabilities == self._last_seen):
            return False
        before = (self.capabilities, self.prefers_legacy) if self.client else None
        declared = {name: value_of(value) for name, value in client.capabilities.items()}
        self._last_seen = client.capabilities if client.modern else None
        self.capabilities = _union(self.capabilities, declared) if client.modern else declared
        if self.client is None or not client.modern:
            self.client = client
        self.known.set()
        return before is not None and before != (self.capabilities, self.prefers_legacy)


def _union(known: dict[str, Any], declared: dict[str, Any]) -> dict[str, Any]:
    """Join capabilities and their features. A feature keeps its first settings, so the result settles."""
    joined = {**declared, **known}
    for name in known.keys() & declared.keys():
        if isinstance(known[name], dict) and isinstance(declared[name], dict):
            joined[name] = {**declared[name], **known[name]}
    return joined
