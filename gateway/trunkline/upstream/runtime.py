"""What all instances of one gateway have in common."""

from collections.abc import Awaitable, Callable, MutableMapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

from trunkline.config.models import Config, ServerConfig
from trunkline.core.caller import Caller
from trunkline.core.http import gateway_root
from trunkline.core.listing import Listing
from trunkline.core.loops import LoopDetector
from trunkline.core.quotas import UserQuotas
from trunkline.core.sealing import Sealer
from trunkline.observe.metrics import Metrics
from trunkline.upstream.client_profile import ClientProfile
from trunkline.upstream.process.reaper import Reaper
from trunkline.util.turns import Turns

if TYPE_CHECKING:
    from trunkline.core.provider_tokens import ProviderTokens
    from trunkline.core.store.store import Store
    from trunkline.upstream.adapter import OpenAdapter
    from trunkline.upstream.sandbox.protected import ProtectedThings


class InstanceEvents(Protocol):
    """What instances report upwards. A `user` narrows an event to that user's callers."""

    def listing_replaced(self) -> None: ...

    def tools_listed(self, server: str, owner: Caller, before: Listing | None, after: Listing) -> None:
        """An instance has other tools or instructions than it had."""

    def list_changed(
        self, server: str, family: str, concerns: Callable[[Caller], bool], user: str | None = None
    ) -> None:
        """The callers whom it `concerns` should read the server's tools, prompts or resources again."""

    def results_outdated(self, server: str) -> None: ...

    def account_changed(self, user: str, server: str, action: str, outcome: str) -> None:
        """A user has connected or disconnected an account, or has tried to."""

    def instance_retired(self, user: str | None) -> None:
        """An instance takes no more calls, so its subscriptions are to move."""


class Runtime:
    """The config, the clients' profile and the services that every instance uses."""

    def __init__(
        self,
        config: Config,
        events: InstanceEvents,
        metrics: Metrics,
        client_profile: ClientProfile,
        adapter_for: "Callable[[ServerConfig], OpenAdapter | None]",
    ) -> None:
        self.config = config
        self.events = events
        self.metrics = metrics
        self.client_profile = client_profile
        # Gives the adapter for a server that is not MCP.
        self.adapter_for = adapter_for
        self.reaper = Reaper()
        self.sealer = Sealer()
        self.turns = Turns()
        self.loops = LoopDetector(config.path, listens=not client_profile.single)
        self.quotas = UserQuotas(config.limits)
        # By server, which of its tools ask questions. Kept for as long as any of its instances is.
        self.tool_habits: MutableMapping[str, Any] = WeakValueDictionary()
        # Set with `auth.signIn`. Gives a user's fresh tokens, or None if they must sign in at the provider.
        self.provider_tokens: Callable[[str], Awaitable[ProviderTokens | None]] | None = None
        # Where the HTTP front listens, once it does.
        self.address = ""
        self._protected: ProtectedThings | None = None

    @cached_property
    def store(self) -> "Store":
        from trunkline.core.store.store import Store

        return Store(self.config.redis, self.sealer)

    @property
    def protected_things(self) -> "ProtectedThings":
        """What the config in force keeps from confined servers."""
        from trunkline.upstream.sandbox.protected import ProtectedThings

        if self._protected is None or self._protected.config is not self.config:
            self._protected = ProtectedThings(self.config)
        return self._protected

    async def close_store(self) -> None:
        if "store" in vars(self):
            await self.store.close()

    @property
    def base_url(self) -> str:
        """Where browsers reach the gateway. Never a request's `Host`, which its sender chooses."""
        return gateway_root(self.config.public_url or self.address)

    @property
    def has_users(self) -> bool:
        return not self.client_profile.single and self.config.authenticates
