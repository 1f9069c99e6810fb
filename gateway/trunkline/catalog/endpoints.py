"""The endpoints of a config: the merged catalog, each server alone, and each toolset."""

from msgspec.structs import replace

from trunkline.access.rules import Rules
from trunkline.config.errors import ConfigError
from trunkline.config.models import Config, ToolsetConfig
from trunkline.core.caller import MERGED, Endpoint


class _ToolsetRules:
    """A toolset's `allow` and `deny`. Open sessions hold this object, and so follow a reload."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.adopt(ToolsetConfig(), Config())

    def adopt(self, toolset: ToolsetConfig, config: Config) -> None:
        self._rules = Rules(toolset.allow, toolset.deny, config.servers)
        self.discovery = toolset.discovery

    def allows(self, server: str, original: str, exposed: str) -> bool:
        return self._rules.allows(server, original, exposed)

    def reaches(self, server: str) -> bool:
        return self._rules.reaches(server)


class Endpoints:
    """Finds the endpoint that a path names."""

    def __init__(self) -> None:
        # One that has left the config stays, allowing nothing, for the sessions that hold it.
        self._toolsets: dict[str, _ToolsetRules] = {}
        self.adopt(Config())

    def adopt(self, config: Config) -> None:
        self._config = config
        for name in config.toolsets.keys() | self._toolsets.keys():
            rules = self._toolsets.setdefault(name, _ToolsetRules(name))
            rules.adopt(config.toolsets.get(name, ToolsetConfig()), config)
        # What `/mcp` and the stdio front serve.
        self.main = Endpoint(toolset=self._toolsets[config.toolset]) if config.toolset else MERGED

    def of_server(self, name: str) -> Endpoint:
        return replace(self.main, server=name, discovery="list")

    def of_toolset(self, name: str) -> Endpoint | None:
        return Endpoint(toolset=self._toolsets[name]) if name in self._config.toolsets else None

    def discovery_at(self, endpoint: Endpoint) -> str:
        toolset = self._toolsets[endpoint.toolset.name] if endpoint.toolset else None
        return endpoint.discovery or (toolset and toolset.discovery) or self._config.discovery


def narrow_to_toolset(config: Config, name: str | None) -> Config:
    """Return the config of `serve --toolset`: nothing outside the toolset is served, or even started."""
    if name is None:
        return config
    if name not in config.toolsets:
        known = f"Choose from {', '.join(config.toolsets)}, or define" if config.toolsets else "Define"
        raise ConfigError(f'There is no toolset {name!r}. {known} one under "toolsets" in the config.')
    toolset = config.toolsets[name]
    rules = Rules(toolset.allow, toolset.deny, config.servers)
    servers = {
        key: server if rules.reaches(key) else replace(server, disabled=True)
        for key, server in config.servers.items()
    }
    return replace(config, servers=servers, toolsets={name: toolset}, toolset=name)
