"""One list of one server, filtered and under the names that clients see."""

import re
import unicodedata
from collections.abc import Generator
from fnmatch import fnmatchcase
from functools import cached_property

import msgspec
from msgspec import Raw, Struct

from trunkline.catalog.item_shapes import SHAPES, Tool, conform
from trunkline.config.models import ServerConfig
from trunkline.core.call import Backend, Route
from trunkline.core.listing import Items
from trunkline.observe.log import logger
from trunkline.protocol.counting import FEW_BYTES, MOST_VALUES, has_more_values
from trunkline.protocol.downgrade import downgrade_tool
from trunkline.protocol.headers import find_mirrors
from trunkline.protocol.links import rewrite_app
from trunkline.protocol.names import expose_name, expose_uri
from trunkline.protocol.wire import Fields, fields_of, freeze, mentions, readable, text_of, value_of

_METHODS = {"tools": "tools/call", "prompts": "prompts/get"}
BYTES_PER_TOKEN = 4
_ACCENTS = re.compile("[\u0300-\u036f]")
_LONGEST_SEARCHED = 4000


class CatalogEntry(Struct):
    """One tool, prompt, resource or template, and the route of a call to it."""

    route: Route
    original: str
    # Its name or URI in the merged catalog, which roles match at every endpoint.
    merged: str
    exposed: str
    # The item as a modern and as a legacy client gets it.
    modern: Raw
    legacy: Raw
    _searchable: tuple[str, str] | None = None

    @property
    def description(self) -> str:
        return readable(text_of(fields_of(self.modern).get("description")) or "")

    def searchable(self) -> tuple[str, str]:
        """Return its server's name with its own names, and its description, both folded."""
        if self._searchable is None:
            names = f"{self.route.server} {self.exposed} {self.original}"
            self._searchable = fold(readable(names)), fold(self.description[:_LONGEST_SEARCHED])
        return self._searchable


def fold(text: str) -> str:
    """Drop the differences of case and accent, which someone who searches does not mind."""
    return text.lower() if text.isascii() else without_accents(text).casefold()


def without_accents(text: str) -> str:
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text))


class ServerCatalog:
    """The entries of one list of one backend, and what had to be left out."""

    def __init__(self) -> None:
        self.entries: list[CatalogEntry] = []
        self.problems: list[str] = []

    @cached_property
    def tokens(self) -> int:
        """About how much of a model's context the list takes."""
        return sum(len(entry.modern) for entry in self.entries) // BYTES_PER_TOKEN


def build_server_catalog(
    backend: Backend, kind: str, items: Items, name_limit: int, *, untouched: bool
) -> Generator[None, None, ServerCatalog]:
    """Build it in steps, since a list may have a hundred thousand items."""
    key, shape = SHAPES[kind]
    config, built = backend.config, ServerCatalog()
    for raw in items.raws:
        yield
        if len(raw) > FEW_BYTES and has_more_values(raw, MOST_VALUES):
            built.problems.append(f"left out one of its {kind}, which has over {MOST_VALUES:,} JSON values")
            continue
        original = text_of(fields_of(raw).get(key)) or ""
        if kind == "tools" and why_hidden(config, original) and raw not in backend.gateway_tools:
            continue
        try:
            item, checked, lost = conform(raw, shape)
        except (msgspec.DecodeError, RecursionError) as error:
            built.problems.append(
                f"left out the malformed item {readable(original)!r} of its {kind}: {error}"
            )
            continue
        if lost:
            built.problems.append(
                f"left out the malformed {', '.join(lost)} of {readable(original)!r} in its {kind}"
            )
        if key == "name":
            renamed = config.rename.get(original, original) if kind == "tools" else original
            merged = expose_name(config.prefix, renamed, name_limit)
        else:
            merged = expose_uri(backend.tag, original)
        item[key] = exposed = original if untouched else merged
        if isinstance(checked, Tool):
            _mend_schema(item, checked)
            if is_read_only := any(fnmatchcase(original, glob) for glob in config.read_only):
                item["annotations"] = {**fields_of(item.get("annotations")), "readOnlyHint": True}
            rewrite_app(item, lambda uri: expose_uri("" if untouched else backend.tag, uri))
        frozen = freeze(item)
        route = Route(_METHODS.get(kind, "resources/read"), backend, original, merged, frozen, raw)
        entry = CatalogEntry(route, original, merged, exposed, frozen, frozen)
        if isinstance(checked, Tool):
            _describe_tool(entry, item, checked)
            route.read_only |= is_read_only
        built.entries.append(entry)
    for problem in built.problems[:10]:
        logger.warning("%s: %s", backend.name, problem)
    return built


def why_hidden(config: ServerConfig, tool: str) -> str | None:
    if config.client_rules and (rule := config.client_rules.lapsed(tool)):
        return config.hidden_tools.get(rule.text) or rule.explain()
    if config.include is not None and not any(fnmatchcase(tool, glob) for glob in config.include):
        return '"include" does not name it'
    return next((f'"exclude" has {glob}' for glob in config.exclude if fnmatchcase(tool, glob)), None)


def _mend_schema(item: Fields, tool: Tool) -> None:
    if tool.input_schema.type is None:
        item["inputSchema"] = {**fields_of(item.get("inputSchema")), "type": "object"}


def _describe_tool(entry: CatalogEntry, item: Fields, tool: Tool) -> None:
    entry.route.read_only = tool.annotations.read_only_hint
    if rules := entry.route.config.client_rules:
        entry.route.has_client_rule = rules.has_own_rule(entry.original)
    entry.route.needs_task = tool.execution.task_support == "required"
    if mentions(item["inputSchema"], b"x-mcp-header"):
        entry.route.mirrors = find_mirrors(value_of(item["inputSchema"]))
    if (downgraded := downgrade_tool(item)) is not item:
        entry.legacy = freeze(downgraded)
