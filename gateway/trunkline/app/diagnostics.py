"""What `check` and `install` point out, beyond what the servers themselves report."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from trunkline.access.rules import names_tool
from trunkline.config.clients.formats import ClientFormat
from trunkline.config.launch.credentials import SHORTEST_CREDENTIAL
from trunkline.config.launch.prepare import unblanked_settings
from trunkline.config.models import Config, ServerConfig


def confinement_problems(server: ServerConfig) -> list[str]:
    if not server.sandbox:
        return []
    from trunkline.upstream.sandbox.confinement import sandbox_problems

    return sandbox_problems(server)


def remedy(error: str, *, is_confined: bool = False) -> str | None:
    """Most causes name their own remedy. These cannot."""
    if error.startswith("its process") and is_confined:
        return (
            "Run its command in a terminal. If it works there, it may need `env` or `inheritEnv`, or the "
            'sandbox has stopped it: allow more in "sandbox.write", or write "sandbox": false.'
        )
    if error.startswith("its process"):
        return "Run its command in a terminal. If it works there, it may need `env` or `inheritEnv`."
    if error.startswith(("cannot connect", "it answered HTTP 5", "it closed the connection")):
        return "Check its `url`, that the server is up, and any proxy variables."
    return None


def too_many_tools(config: Config, tools: int, clients: Iterable[ClientFormat]) -> Iterator[str]:
    exceeded = [f"{c.title} ({c.max_tools})" for c in clients if c.max_tools and tools > c.max_tools]
    if exceeded and config.discovery == "list":
        yield (
            f"{tools} tools exceed the limit of {', '.join(exceeded)}."
            f' Use "include", "exclude" or "discovery": "search" in {config.path}'
        )


def listed_for_client_rules(config: Config, server: str, tools: Iterable[str]) -> Iterator[str]:
    """Name the tools, given by their own names, for which search would get around the client's rules."""
    rules = config.servers[server].client_rules
    if rules and config.discoveries != {"list"}:
        ruled = [tool for tool in tools if rules.has_own_rule(tool) and not rules.lapsed(tool)]
        if ruled:
            yield (
                f"search would get around the client's own rule for {', '.join(ruled)}. Such a tool stays"
                " listed, and call_tool, call_read_tool and run_code refuse it."
            )


def missing_files(config: Config) -> Iterator[str]:
    """Name the paths in the top-level settings that `serve` would not find."""
    paths = {
        "tls.cert": config.tls and config.tls.cert,
        "tls.key": config.tls and config.tls.key,
        "searchModel": config.search_model,
        "audit": config.audit and os.path.dirname(config.audit.path),
    }
    for key, path in paths.items():
        # The one relative "path" is a model's name on the hub.
        if path and os.path.isabs(path) and not os.path.exists(path):
            yield f"{key}: {path} does not exist. Create it, or correct the path."


def short_credentials(config: Config) -> Iterator[str]:
    """Name the settings whose credentials could be ordinary words, and so are not blanked."""
    for server in config.servers.values():
        if server.patterns is not None and not server.disabled and (names := unblanked_settings(server)):
            yield (
                f"mcpServers.{server.name}: the credential in {', '.join(names)} has under "
                f"{SHORTEST_CREDENTIAL} characters, so it is not blanked in results. "
                'Use a longer one, or add a "redact" pattern.'
            )


def misnamed_tools(config: Config, offered: Mapping[str, Collection[str]]) -> Iterator[tuple[str, str]]:
    """Yield a server and a warning for each tool that its settings name in vain.

    `offered` holds each running server's own tool names, hidden ones too.
    """
    named = [(server, *rule) for server in offered for rule in _tools_named(config.servers[server])]
    # A rule from `defaults` is meant for whichever server has that tool.
    useful = {(key, tool) for server, key, tool in named if tool in offered[server]}
    for server, key, tool in named:
        # A client's rule for `mcp__*__wipe` also takes in `_wipe`, so `install` writes both.
        if (key, tool) not in useful and (key, tool.removeprefix("_")) not in useful:
            nearest = difflib.get_close_matches(tool.rpartition("__")[2], offered[server], n=1)
            guess = f" Did you mean {nearest[0]}?" if nearest else ""
            yield server, f"`{key}` names {tool}, which is none of this server's own tool names.{guess}"


def misspelled_restrictions(
    config: Config, offered: Mapping[str, Collection[str]]
) -> Iterator[tuple[str, str]]:
    """The same for roles and toolsets. A rule may mean a prompt, so only a near miss of a tool counts."""
    rules = [(f"toolsets.{name}.deny", rule) for name, each in config.toolsets.items() for rule in each.deny]
    for name, role in config.roles.items():
        rules += [(f"roles.{name}.deny", rule) for rule in role.deny]
        rules += [(f"roles.{name}.arguments", rule) for rule in role.arguments]
    for key, rule in rules:
        server, _, tool = rule.partition("__")
        if server not in offered or re.search(r"[*?[:]", tool):
            continue
        entry = config.servers[server]
        for own in offered[server]:
            exposed = entry.exposed_name(own, config.max_name_length)
            if names_tool(rule, config.servers, server, own, exposed):
                break
        else:
            for nearest in difflib.get_close_matches(tool, offered[server], n=1):
                yield server, f"`{key}` names {rule}, which is no tool. Did you mean {server}__{nearest}?"


def _tools_named(server: ServerConfig) -> list[tuple[str, str]]:
    rules = {key: getattr(server, key) or () for key in ("include", "exclude", "rename", "cache")}
    rules |= {"readOnly": server.read_only, "arguments": server.arguments}
    rules["confirm"] = [] if isinstance(server.confirm, str) else set(server.confirm) - {"destructive"}
    # A glob that matches nothing today may be there for tomorrow's tools.
    return [(key, tool) for key, tools in rules.items() for tool in tools if not re.search(r"[*?[]", tool)]
