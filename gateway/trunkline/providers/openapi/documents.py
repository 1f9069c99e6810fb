"""Reads OpenAPI documents, in JSON or YAML, and follows the references within and between them."""

import json
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urldefrag, urljoin

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

MOST_MEGABYTES = 128
# YAML's aliases let a small file stand for any number of values.
_MOST_YAML_VALUES = 5_000_000
_LONGEST_CHAIN = 32
_MOST_FILES = 2000


class Unusable(Exception):
    """A document, or one of its operations, cannot be used. The text says why."""


class Node(NamedTuple):
    """A value of a document, and the address against which its references are resolved."""

    value: Any
    base: str

    def get(self, key: str) -> "Node":
        return Node(self.value.get(key) if isinstance(self.value, dict) else None, self.base)

    def members(self) -> dict[str, "Node"]:
        return {key: self.get(key) for key in self.value} if isinstance(self.value, dict) else {}

    def elements(self) -> list["Node"]:
        return [Node(each, self.base) for each in self.value] if isinstance(self.value, list) else []

    def text(self, key: str) -> str:
        value = self.get(key).value
        return value.strip() if isinstance(value, str) else ""


def parse(data: bytes) -> Any:
    if len(data) > MOST_MEGABYTES << 20:
        raise Unusable(f"it is over the limit of {MOST_MEGABYTES} MiB")
    if data[:100].lstrip().startswith(b"<"):
        raise Unusable("it is a web page; name the JSON or YAML that the page shows, often /openapi.json")
    try:
        return json.loads(data, parse_float=_finite, parse_constant=str)
    except (ValueError, RecursionError):
        return _parse_yaml(data)


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


def _parse_yaml(data: bytes) -> Any:
    import yaml

    class JsonLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        """Reads JSON's scalars only, as OpenAPI asks: `NO`, `on` and dates stay text."""

        yaml_implicit_resolvers: dict[str, Any] = {}  # noqa: RUF012

    for tag, pattern in (
        ("null", "~|null|Null|NULL|"),
        ("bool", "true|True|TRUE|false|False|FALSE"),
        ("int", "-?(0|[1-9][0-9]{0,100})"),
        ("float", r"-?(0|[1-9][0-9]*)(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?"),
        ("merge", "<<"),
    ):
        JsonLoader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})$"), None)
    left = _MOST_YAML_VALUES

    def plain(value: Any) -> Any:
        nonlocal left
        if (left := left - 1) < 0:
            raise Unusable(f"it holds more than {_MOST_YAML_VALUES:,} values")
        if isinstance(value, dict):
            return {
                key if isinstance(key, str) else json.dumps(plain(key)): plain(each)
                for key, each in value.items()
            }
        if isinstance(value, list):
            return [plain(each) for each in value]
        if isinstance(value, float):
            return _finite(str(value))
        return value if value is None or isinstance(value, str | int) else str(value)

    try:
        return plain(yaml.load(data, JsonLoader))
    except yaml.MarkedYAMLError as error:
        line = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Unusable(f"it is neither JSON nor YAML: {error.problem}{line}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise Unusable("it is neither JSON nor YAML in UTF-8, or is nested without end") from None


class References:
    """Resolves `$ref`s. `read` gives the bytes at another document's address, or raises `Unusable`."""

    def __init__(self, root: Node, read: Callable[[str], bytes]) -> None:
        self._read = read
        self._registry: Registry[Any] = Registry().with_resource(root.base, Resource.opaque(root.value))
        self._found: dict[tuple[str, str], tuple[str, Node]] = {}
        # Why a document cannot be read. A thousand operations may refer to it.
        self._unreadable: dict[str, str] = {}

    def look_up(self, reference: str, base: str) -> tuple[str, Node]:
        """Return what a reference points to, and its full address."""
        if (reference, base) not in self._found:
            self._found[reference, base] = self._resolve(reference, base)
        return self._found[reference, base]

    def _resolve(self, reference: str, base: str) -> tuple[str, Node]:
        try:
            address = base + reference if reference.startswith("#") else urljoin(base, reference)
            document = urldefrag(address).url
            if document not in self._registry:
                self._add(document)
            return address, Node(self._registry.resolver().lookup(address).contents, document)
        except Unusable as problem:
            raise Unusable(f"{reference} cannot be read: {problem}") from None
        except (Unresolvable, ValueError, TypeError):
            raise Unusable(f"{reference} points to nothing") from None

    def _add(self, document: str) -> None:
        if len(self._registry) + len(self._unreadable) >= _MOST_FILES:
            raise Unusable(f"the description has more than {_MOST_FILES} files")
        if document in self._unreadable:
            raise Unusable(self._unreadable[document])
        try:
            resource = Resource.opaque(parse(self._read(document)))
        except Unusable as problem:
            self._unreadable[document] = str(problem)
            raise
        self._registry = self._registry.with_resource(document, resource)

    def follow(self, node: Node) -> Node:
        """Return the object that a node stands for, with the node's own members laid over it."""
        own: dict[str, Any] = {}
        for _ in range(_LONGEST_CHAIN):
            if not (reference := node.text("$ref")):
                return Node(node.value | own, node.base) if own and isinstance(node.value, dict) else node
            own = {key: value for key, value in node.value.items() if key != "$ref"} | own
            node = self.look_up(reference, node.base)[1]
        raise Unusable("its references go round in a circle")
