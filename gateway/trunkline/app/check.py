"""Starts each server once and reports on it."""

import asyncio
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from trunkline.app.diagnostics import (
    confinement_problems,
    listed_for_client_rules,
    misnamed_tools,
    misspelled_restrictions,
    remedy,
)
from trunkline.app.terminal import terminal_gateway
from trunkline.cache.policy import skipped_by_wildcard
from trunkline.config.models import Config, ServerConfig
from trunkline.config.variables import caller_inputs
from trunkline.core.caller import local_caller
from trunkline.core.listing import KINDS, tool_names
from trunkline.core.loops import reported_loop
from trunkline.gateway import Gateway
from trunkline.upstream.backend import McpBackend
from trunkline.upstream.instance import Instance
from trunkline.util import clock

_PATIENCE = 60.0
_SHORTEST_PATIENCE = 5.0


class Report(msgspec.Struct, rename="camel"):
    """What `check` found out about one server."""

    name: str
    # "ready", "failed", or "skipped" when it can only start for a caller.
    state: str = "skipped"
    error: str | None = None
    stderr: list[str] = []
    remedy: str | None = None
    protocol: str | None = None
    start_seconds: float | None = None
    tools: int = 0
    # As the server names them, hidden ones too.
    own_tools: list[str] = []
    prompts: int = 0
    resources: int = 0
    resource_templates: int = 0
    tokens: int = 0
    not_cached: list[str] = []
    warnings: list[str] = []


async def check_servers(config: Config, on_done: Callable[[Report], object] = id) -> list[Report]:
    """Start every enabled server, lazy ones too, which also writes their snapshots."""
    personal = [
        name
        for name, each in config.servers.items()
        if not each.disabled and (any(caller_inputs(each)) or (config.authenticates and each.acts_as_user))
    ]
    eager = {
        name: replace(each, lazy=False, idle=None)
        for name, each in config.servers.items()
        if name not in personal
    }

    offered: dict[str, list[str]] = {}

    async def examine(gateway: Gateway, server: McpBackend) -> Report:
        report = await _examine(gateway, server)
        if report.state == "ready":
            listing = server.pool.instance_for(local_caller()).listing
            report.own_tools = offered[server.name] = tool_names(listing)
            report.warnings += listed_for_client_rules(config, server.name, report.own_tools)
        on_done(report)
        return report

    async with terminal_gateway(replace(config, servers=eager, audit=None), for_any_client=True) as gateway:
        examined = await asyncio.gather(*(examine(gateway, server) for server in gateway.catalog.mcp_servers))
        reports = {report.name: report for report in examined}
        for kind in KINDS:
            for server, collision in gateway.catalog.view(local_caller(), kind).collisions:
                reports[server].warnings.append(collision)
    for server, warning in (*misnamed_tools(config, offered), *misspelled_restrictions(config, offered)):
        reports[server].warnings.append(warning)
    reports |= {name: _unstarted(config.servers[name]) for name in personal}
    return [reports[name] for name in config.servers if name in reports]


def _unstarted(server: ServerConfig) -> Report:
    found = confinement_problems(server)
    return Report(server.name, "failed", " ".join(found)) if found else Report(server.name)


async def await_start(instance: Instance) -> str | None:
    """Wait for a server's lists, and return what went wrong if they do not come."""
    patience = max(instance.config.timeout or _PATIENCE, _SHORTEST_PATIENCE)
    try:
        async with clock.timeout(patience):
            await instance.settled()
    except TimeoutError:
        return (
            f"it did not answer within {patience:g} s; check that it is an MCP server, or raise its `timeout`"
        )
    return instance.lifecycle.error or instance.lists.problems.get("tools")


async def _examine(gateway: Gateway, server: McpBackend) -> Report:
    instance = server.pool.instance_for(local_caller())
    error = await await_start(instance) or reported_loop(instance.lifecycle.stderr())
    run = instance.lifecycle.run
    hint = run.child.sandbox_hint if run and run.child else None
    narrowed = run.sandbox.warnings if run and run.sandbox else []
    if error or instance.listing is None:
        advice = hint or remedy(error or "", is_confined=bool(server.config.sandbox))
        return Report(server.name, "failed", error, instance.lifecycle.stderr(), advice, warnings=narrowed)
    await gateway.catalog.review_pins(local_caller())
    withheld = gateway.catalog.withheld(server, local_caller())
    server_catalogs = {
        kind: gateway.catalog.server_catalog(server, kind, items)
        for kind, items in instance.listing.items.items()
    }
    tools, prompts, resources, templates = (
        server_catalogs[kind].entries if kind in server_catalogs else [] for kind in KINDS
    )
    return Report(
        server.name,
        "ready",
        protocol=instance.revision,
        start_seconds=round(instance.lifecycle.start_seconds or 0, 3),
        tools=len(tools),
        prompts=len(prompts),
        resources=len(resources),
        resource_templates=len(templates),
        tokens=server_catalogs["tools"].tokens if tools else 0,
        not_cached=skipped_by_wildcard(
            server.config, {tool.original: tool.route.read_only for tool in tools}
        ),
        warnings=[
            *narrowed,
            *filter(None, [hint]),
            *instance.lists.problems.values(),
            *(instance.lifecycle.run.warnings if instance.lifecycle.run else ()),
            *(f"{name} is withheld by `pin`. Review it with `trunkline approve`." for name in withheld),
            *(each for server_catalog in server_catalogs.values() for each in server_catalog.problems),
        ],
    )
