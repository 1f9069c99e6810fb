"""What may be cached, and for how long."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from trunkline.config.models import ServerConfig
from trunkline.protocol.wire import Fields, fields_of, text_of, value_of

TTL = "trunkline/ttlMs"
AGE = "trunkline/cacheAgeMs"
STALE = "trunkline/stale"
REFRESH = "trunkline/refresh"

# Keeps a lifetime within what Redis accepts as an expiry, whatever number a server or a config gives.
LONGEST = 365 * 86400.0


def tool_seconds(server: ServerConfig, tool: str, read_only: bool) -> float:
    """Return the most seconds for which a tool's result may be kept. 0 means that it is not cached."""
    seconds = _best_match(server.cache, tool) if read_only else server.cache.get(tool)
    return seconds or 0


def resource_seconds(server: ServerConfig, uri: str) -> float | None:
    """Return the most seconds for which a resource may be kept, or None to leave it to the server."""
    return _best_match(server.cache_resources, uri)


def skipped_by_wildcard(server: ServerConfig, tools: Mapping[str, bool]) -> list[str]:
    """Name the tools that a wildcard would cache if they were marked read-only."""
    return [
        tool
        for tool, read_only in tools.items()
        if not read_only and tool not in server.cache and _best_match(server.cache, tool)
    ]


def _best_match(rules: Mapping[str, float], name: str) -> float | None:
    if name in rules:
        return rules[name]
    best = None
    for pattern, seconds in rules.items():
        # The order of a JSON object's keys is too easily lost to carry a meaning.
        if fnmatchcase(name, pattern) and (best is None or (-len(pattern), seconds) < best):
            best = -len(pattern), seconds
    return best[1] if best else None


def is_complete(result: Fields) -> bool:
    """Tell an answer from a question or a task, which belong to one caller."""
    return text_of(result.get("resultType", "complete")) == "complete"


def lifetime(result: Fields, configured: float | None, resource: bool) -> float:
    """Return for how many more seconds a complete result may be served from the cache."""
    meta = fields_of(result.get("_meta"))
    if value_of(result.get("isError")) or STALE in meta:
        return 0
    # A result that comes from another Trunkline's cache has used up part of its life.
    age = seconds_of(meta.get(AGE))
    limits = [] if configured is None else [configured - age]
    # Every modern read carries `ttlMs`, and SDKs write 0 when the author said nothing.
    # So 0 yields to the config, where any other value can only shorten it.
    if resource and (hinted := seconds_of(result.get("ttlMs"))):
        limits.append(hinted)
    if limits and TTL in meta:
        limits.append(seconds_of(meta[TTL]) - age)
    return max(0, min(*limits, LONGEST)) if limits else 0


def seconds_of(milliseconds: object) -> float:
    value = value_of(milliseconds)
    return float(max(0, min(value, LONGEST * 1000))) / 1000 if type(value) in (int, float) else 0
