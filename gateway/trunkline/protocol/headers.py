"""The HTTP headers in which a modern request repeats parts of its body."""

import base64
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

from trunkline.protocol.errors import HEADER_MISMATCH, RpcError
from trunkline.protocol.wire import Fields, fields_of, readable, text_of, value_of

# For each `Mcp-Param-` header, the path to the argument that it repeats.
Mirrors = dict[str, tuple[str, ...]]

NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
PARAM = "mcp-param-"
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_NUMBER = re.compile(r"-?\d{1,400}(\.\d{1,400})?")


def wrap(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not _is_wrapped(text):
        return text
    return f"=?base64?{base64.b64encode(readable(text).encode()).decode()}?="


def _is_wrapped(text: str) -> bool:
    return "=?" in text and _WRAPPED.fullmatch(text) is not None


def unwrap(header: bytes) -> str | None:
    """Return a header's text, or None if it is malformed."""
    try:
        text = header.decode("ascii")
        wrapped = _WRAPPED.fullmatch(text) if "=?" in text else None
        return base64.b64decode(wrapped[1], validate=True).decode() if wrapped else text
    except ValueError:
        return None


# A client sends the same few revisions, methods and names over and over.
_unwrap_familiar = lru_cache(64)(unwrap)


def describe(method: str, params: Fields) -> dict[str, str]:
    """Return the headers that name a request."""
    is_named = method in NAMED_BY
    headers = {"Mcp-Method": method if is_named else wrap(method)}
    if is_named and (name := text_of(params.get(NAMED_BY[method]))) is not None:
        headers["Mcp-Name"] = wrap(name)
    return headers


def check_description(headers: Mapping[bytes, bytes], revision: str, method: str, params: Fields) -> None:
    _require(headers, b"mcp-protocol-version", revision)
    _require(headers, b"mcp-method", method)
    if method in NAMED_BY and (name := text_of(params.get(NAMED_BY[method]))) is not None:
        _require(headers, b"mcp-name", name)


def _require(headers: Mapping[bytes, bytes], header: bytes, value: str) -> None:
    if header not in headers or (
        (text := _unwrap_familiar(headers[header])) != value and text != readable(value)
    ):
        raise _mismatch(header.decode())


def find_mirrors(schema: Any) -> Mirrors:
    """Collect a schema's valid `x-mcp-header` marks."""
    mirrors: Mirrors = {}
    waiting: list[tuple[tuple[str, ...], Any]] = [((), schema)]
    while waiting:
        path, node = waiting.pop()
        if not isinstance(node, dict):
            continue
        name = node.get("x-mcp-header")
        if path and isinstance(name, str) and HEADER_NAME.fullmatch(name):
            mirrors[PARAM + name.lower()] = path
        if isinstance(properties := node.get("properties"), dict):
            waiting.extend(((*path, key), child) for key, child in properties.items())
    return mirrors


def mirror(mirrors: Mirrors, arguments: Any) -> dict[str, str]:
    """Return the `Mcp-Param-*` headers that go with these arguments."""
    headers = {}
    # Opening an object reads all of its bytes, so each is opened once.
    opened: dict[tuple[str, ...], Fields] = {}
    for header, path in mirrors.items():
        node = arguments
        for depth, key in enumerate(path):
            if (parent := path[:depth]) not in opened:
                opened[parent] = fields_of(node)
            node = opened[parent].get(key)
        value = value_of(node)
        if isinstance(value, bool):
            headers[header] = "true" if value else "false"
        elif isinstance(value, str | int | float):
            headers[header] = wrap(str(value))
    return headers


def check_mirrors(mirrors: Mirrors, expected: Mapping[str, str], received: Mapping[str, str]) -> None:
    for header in mirrors:
        if header not in expected and header not in received:
            continue
        if header not in expected or header not in received:
            raise _mismatch(header)
        ours, theirs = unwrap(expected[header].encode()), unwrap(received[header].encode())
        if ours != theirs and not _same_number(ours or "", theirs or ""):
            raise _mismatch(header)


def _same_number(one: str, other: str) -> bool:
    return bool(_NUMBER.fullmatch(one) and _NUMBER.fullmatch(other)) and Decimal(one) == Decimal(other)


def _mismatch(header: str) -> RpcError:
    return RpcError(HEADER_MISMATCH, f"The {header} header is missing, malformed or differs from the body.")
