"""From an OpenAPI description to operations, each with the tool that stands for it."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from trunkline.protocol.headers import HEADER_NAME
from trunkline.protocol.plain import from_plain
from trunkline.providers.openapi.documents import Node, References, Unusable, parse
from trunkline.providers.openapi.schemas import (
    COMBINERS,
    Schema,
    SchemaConverter,
    is_binary,
    required_of,
    types_of,
)
from trunkline.providers.openapi.security import Requirement, Security

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

_READS = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True}
_REPLACES = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True}
# A POST may do anything, so it is not called harmless.
_CHANGES = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False}
_HINTS = {"get": _READS, "head": _READS, "options": _READS, "put": _REPLACES, "delete": _REPLACES}
_HINTS |= {"post": _CHANGES, "patch": _CHANGES}
_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
# No argument sets these, whatever the description declares.
_RESERVED_HEADERS = frozenset({
    "accept", "accept-encoding", "authorization", "connection", "content-length", "content-type", "cookie",
    "expect", "host", "proxy-authorization", "te", "trailer", "transfer-encoding", "upgrade",
})  # fmt: skip
# Response headers that tell a caller nothing, or are not theirs to see.
_IDLE_HEADER = re.compile(
    r"access-control-|cache-control|content-(type|encoding|security)|set-cookie|strict-transport|.*rate-?limit"
    r"|(date|server|vary|connection|location|transfer-encoding|x-frame-options|x-content-type-options)$"
)
_MOST_HEADERS = 10
_FILE_HINT = "Base64, or with a name and type: data:image/png;name=cat.png;base64,…"
_LONGEST_DESCRIPTION = 1500
_MOST_PARTS = 100


@dataclass(frozen=True, slots=True)
class Parameter:
    """Where one of a tool's arguments goes in the request, and how it is written there."""

    name: str
    # "path", "query", "header", "cookie", "field" for a member of the body, or "body" for all of it.
    # "response" is for the switch that asks for the response's headers.
    place: str
    style: str = "form"
    explode: bool = True
    # Set for a value that goes as a document of this type.
    media_type: str = ""
    is_binary: bool = False
    # Whether the description says that this path parameter may hold several segments.
    spans_segments: bool = False
    # An object's keys become parameters of their own, so only one that is meant to take an object may.
    takes_object: bool = True
    # Some models write 3 as 3.0, which JSON Schema takes for an integer and a service's router does not.
    is_integer: bool = False


@dataclass(slots=True)
class Operation:
    """One method at one path."""

    method: str
    path: str
    # Its own base URL, if it has another than the description's.
    server: str = ""
    # By the argument's name.
    parameters: dict[str, Parameter] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    body_type: str = ""
    needs_body: bool = False
    # The headers of its responses that a call may ask for.
    response_headers: tuple[str, ...] = ()
    # The credentials, of which it needs one choice, that the settings lack. None if it names none.
    lacks: tuple[Requirement, ...] | None = None


class Service:
    """The operations of one description. Slow to build, so instances share it."""

    def __init__(
        self, address: str, data: bytes, read: Callable[[str], bytes], supplied: Collection[tuple[str, str]]
    ) -> None:
        """`supplied` names, by place and in lower case, the parameters that the settings give."""
        root = Node(parse(data), address)
        if not str(root.get("openapi").value).startswith("3."):
            if root.get("swagger").value:
                raise Unusable("it is Swagger 2; convert it to OpenAPI 3, as swagger2openapi does")
            raise Unusable('it is no OpenAPI 3 description, which has a key such as "openapi": "3.1.0"')
        self.server = _server_of(root)
        self.supplied = supplied
        self.operations: dict[str, Operation] = {}
        self.problems: list[str] = []
        self.paths = [path for path in root.get("paths").members() if path.startswith("/")]
        references, tools = References(root, read), []
        converter, security = SchemaConverter(references), Security(root, references, supplied)
        self.lacks, self.key_carriers = security.unmet_anywhere, security.carriers
        for path in self.paths:
            try:
                item = references.follow(root.get("paths").get(path))
            except Unusable as problem:
                self.problems.append(f"left out {path}: {problem}")
                continue
            for method in (key for key in item.members() if key in _HINTS):
                try:
                    builder = _ToolBuilder(references, converter, supplied, method, path, item)
                    name = _unique(_tool_name(item.get(method), method, path), self.operations, method)
                    tools.append(builder.tool(name))
                    builder.operation.lacks = security.unmet_by(item.get(method))
                    self.operations[name] = builder.operation
                except (Unusable, RecursionError) as problem:
                    reason = problem if isinstance(problem, Unusable) else "it is nested too deeply"
                    self.problems.append(f"left out {method.upper()} {path}: {reason}")
        self.tools = tools
        self._rivals: dict[tuple[str, str], list[str]] = {}

    def rivals_of(self, operation: Operation) -> list[str]:
        """Return the paths that an argument could turn its own into, as /users/me is to /users/{id}."""
        key = operation.method, operation.path
        if key not in self._rivals:
            others = (each.path for each in self.operations.values() if each.method == operation.method)
            self._rivals[key] = [path for path in others if _is_narrower(path, operation.path)]
        return self._rivals[key]


class _ToolBuilder:
    """Lays one operation's parameters and body out as flat arguments."""

    def __init__(
        self,
        references: References,
        converter: SchemaConverter,
        supplied: Collection[tuple[str, str]],
        method: str,
        path: str,
        item: Node,
    ) -> None:
        self._references, self._converter, self._node = references, converter, item.get(method)
        if not isinstance(self._node.value, dict):
            raise Unusable("it is no object")
        self.operation = Operation(method.upper(), path, _server_of(self._node) or _server_of(item))
        self._properties: dict[str, Schema] = {}
        self._used: set[str] = set()
        declared = {("path", name): Node({}, item.base) for name in PLACEHOLDER.findall(path)}
        for each in (*item.get("parameters").elements(), *self._node.get("parameters").elements()):
            node = references.follow(each)
            place, name = node.text("in"), node.text("name")
            if place not in _STYLES or not name:
                raise Unusable(
                    f"a parameter has no name, or is in {place!r} rather than in {', '.join(_STYLES)}"
                )
            if place != "path" or (place, name) in declared:
                declared[place, name] = node
        for (place, name), node in declared.items():
            key = name.lower()
            if (place, key) not in supplied and not (place == "header" and key in _RESERVED_HEADERS):
                self._add_parameter(place, name, node)
        self._add_body(references.follow(self._node.get("requestBody")))
        self._add_response_switch()

    def tool(self, name: str) -> Any:
        schema: Schema = {"type": "object", "properties": self._properties, "additionalProperties": False}
        if self.operation.required:
            schema["required"] = self.operation.required
        if self._used:
            schema["$defs"] = self._converter.definitions(self._used)
        node, operation = self._node, self.operation
        deprecated = "Deprecated." if node.get("deprecated").value is True else ""
        texts = dict.fromkeys(filter(None, (deprecated, node.text("summary"), node.text("description"))))
        description = "\n\n".join(texts)[:_LONGEST_DESCRIPTION] or f"{operation.method} {operation.path}"
        hints = _HINTS[operation.method.lower()]
        return from_plain(
            {"name": name, "description": description, "inputSchema": schema, "annotations": hints}
        )

    def _add(self, parameter: Parameter, schema: Schema, *, required: bool) -> None:
        # Some models' APIs refuse other characters in the name of an argument.
        plain = re.sub(r"[^\w.-]+", "_", parameter.name, flags=re.ASCII)
        plain = plain if plain == parameter.name else plain.strip("_")
        argument = _unique(plain[:56] or "value", self._properties, parameter.place)
        self._properties[argument], self.operation.parameters[argument] = schema, parameter
        if required:
            self.operation.required.append(argument)

    def _schema(self, node: Node, description: str = "") -> Schema:
        schema = self._converter.convert(self._references.follow(node), self._used)
        return {**schema, "description": description} if description else schema

    def _add_parameter(self, place: str, name: str, node: Node) -> None:
        style = node.text("style") or _STYLES[place][0]
        if style not in _STYLES[place]:
            raise Unusable(f"the style {style!r} of {name!r} is none that a {place} parameter can have")
        if place in ("header", "cookie") and not HEADER_NAME.fullmatch(name):
            raise Unusable(f"{name!r} cannot be the name of a {place}")
        media_type, content = next(iter(node.get("content").members().items()), ("", node))
        spans_segments = node.get("x-multi-segment").value is True
        explodes, takes_object = _explodes(node, style), self._takes_object(content.get("schema"))
        is_integer = self._is_integer(content.get("schema"))
        parameter = Parameter(
            name, place, style, explodes, media_type, False, spans_segments, takes_object, is_integer
        )
        schema = self._schema(content.get("schema"), node.text("description"))
        self._add(parameter, schema, required=place == "path" or node.get("required").value is True)

    def _add_body(self, body: Node) -> None:
        if not (content := body.get("content").members()):
            return
        operation, written = self.operation, min(content, key=_preference)
        operation.body_type = _concrete(written)
        operation.needs_body = body.get("required").value is True
        node, is_form = content[written].get("schema"), operation.body_type in (FORM, MULTIPART)
        if not is_form and not is_json(operation.body_type):
            is_text = operation.body_type.startswith("text/") or operation.body_type.endswith(("xml", "yaml"))
            schema: Schema = {"type": "string", **({} if is_text else {"contentEncoding": "base64"})}
            schema["description"] = f"The {operation.body_type} to send. {body.text('description')}".strip()
            parameter = Parameter("body", "body", media_type=written, is_binary=not is_text)
            self._add(parameter, schema, required=operation.needs_body)
        elif members := self._members(node, lenient=is_form):
            encodings = content[written].get("encoding")
            for name, (member, required) in members.items():
                schema, encoding = self._schema(member), encodings.get(name)
                style = encoding.text("style") or "form"
                parameter = Parameter(
                    name,
                    "field",
                    style,
                    _explodes(encoding, style),
                    encoding.text("contentType").split(",")[0],
                    is_binary=is_form and any(is_binary(each.value) for each in self._parts(member, "items")),
                    takes_object=not is_form or self._takes_object(member),
                    is_integer=is_form and self._is_integer(member),
                )
                if parameter.is_binary and operation.body_type == MULTIPART:
                    schema["description"] = f"{schema.get('description', '')} {_FILE_HINT}".strip()
                self._add(parameter, schema, required=required and operation.needs_body)
        else:
            # A form has members, whatever its description says.
            is_misdescribed = is_form and not self._takes_object(node)
            schema = self._schema(
                Node({"type": "object"}, "") if is_misdescribed else node, body.text("description")
            )
            self._add(Parameter("body", "body"), schema, required=operation.needs_body)

    def _add_response_switch(self) -> None:
        """A page's cursor or an ETag may be in a header. Unasked, a result stays plain JSON."""
        names: dict[str, str] = {}
        for status, response in self._node.get("responses").members().items():
            with suppress(Unusable):
                declared = self._references.follow(response).get("headers") if status[:1] == "2" else None
                names |= {name.lower(): name for name in (declared.members() if declared else ())}
        kept = [
            name for key, name in names.items() if HEADER_NAME.fullmatch(key) and not _IDLE_HEADER.match(key)
        ]
        if kept:
            self.operation.response_headers = tuple(kept[:_MOST_HEADERS])
            description = f"Also return these headers: {', '.join(self.operation.response_headers)}"
            schema = {"type": "boolean", "description": description}
            self._add(Parameter("response_headers", "response"), schema, required=False)

    def _parts(self, node: Node, *also: str, lists: Collection[str] = COMBINERS) -> list[Node]:
        """Return a schema and those that it combines, by references, `lists` and the keywords in `also`."""
        parts = [node]
        for part in parts:
            if len(parts) > _MOST_PARTS:
                break
            if reference := part.text("$ref"):
                parts.append(self._references.look_up(reference, part.base)[1])
            parts += (each for key in lists for each in part.get(key).elements())
            parts += (part.get(key) for key in also if part.get(key).value)
        return parts

    def _takes_object(self, node: Node) -> bool:
        parts = self._parts(node)
        types = [kind for part in parts for kind in types_of(part.value)]
        return not types or "object" in types or any(part.get("properties").value for part in parts)

    def _is_integer(self, node: Node) -> bool:
        types = [kind for part in self._parts(node, "items") for kind in types_of(part.value)]
        return "integer" in types and all(kind in ("integer", "array", "null") for kind in types)

    def _members(self, node: Node, *, lenient: bool) -> dict[str, tuple[Node, bool]] | None:
        """Return an object's members, and whether each is required, if they are all that it can have."""
        parts, properties = self._parts(node), dict[str, Node]()
        openers = ("oneOf", "anyOf", "additionalProperties", "patternProperties")
        is_open = any(part.get(key).value for part in parts for key in openers)
        if len(parts) > _MOST_PARTS or (is_open and not lenient):
            return None
        for part in parts:
            properties = part.get("properties").members() | properties
        required = {name for part in self._parts(node, lists=["allOf"]) for name in required_of(part)}
        return {
            name: (member, name in required)
            for name, member in properties.items()
            if not self._converter.is_read_only(member)
        }


def _is_narrower(path: str, than: str) -> bool:
    if path.count("/") != than.count("/"):
        return False
    pairs = list(zip(path.split("/"), than.split("/"), strict=True))
    is_within = all(one == other or "{" in other for one, other in pairs)
    return is_within and any("{" in other and "{" not in one for one, other in pairs)


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def _concrete(media_type: str) -> str:
    plain = media_type.partition(";")[0].strip().lower()
    if plain in ("*/*", "application/*", "application/*+json"):
        return "application/json"
    return "application/octet-stream" if "*" in plain else plain if plain in (FORM, MULTIPART) else media_type


def _preference(media_type: str) -> tuple[bool, ...]:
    plain = _concrete(media_type)
    return plain != "application/json", not is_json(plain), plain != FORM, plain != MULTIPART


def _explodes(node: Node, style: str) -> bool:
    written = node.get("explode").value
    return written if isinstance(written, bool) else style == "form"


def _server_of(node: Node) -> str:
    server = next(iter(node.get("servers").elements()), Node(None, ""))
    defaults = {
        name: str(each.get("default").value) for name, each in server.get("variables").members().items()
    }
    return PLACEHOLDER.sub(lambda found: defaults.get(found[1], found[0]), server.text("url"))


def _tool_name(node: Node, method: str, path: str) -> str:
    written = re.sub(r"[^A-Za-z0-9_-]+", "_", node.text("operationId")).strip("_")
    return written or re.sub(r"[^A-Za-z0-9]+", "_", f"{method} {path}").strip("_")


def _unique(name: str, taken: Collection[str], suffix: str) -> str:
    if name in taken:
        name = f"{name}_{suffix}"
    return f"{name}_{len(taken)}" if name in taken else name
