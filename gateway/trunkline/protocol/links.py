"""Finds the URIs in a result and replaces them. What holds no URI keeps its bytes."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, json

from trunkline.protocol.envelope import error_of
from trunkline.protocol.errors import RpcError
from trunkline.protocol.wire import Fields, fields_of, items_of, mentions, read_as, text_of

Rewrite = Callable[[str], str]


class _PlainBlock(Struct, gc=False):
    """A block of a type that has no URI."""

    type: Literal["text", "image", "audio"]


class _PlainMessage(Struct, gc=False):
    """A prompt message whose content has no URI."""

    content: _PlainBlock


_plain_blocks = json.Decoder(list[_PlainBlock])
_plain_messages = json.Decoder(list[_PlainMessage])


def rewrite_result(result: Fields, rewrite: Rewrite) -> None:
    if "content" in result and read_as(_plain_blocks, result["content"]) is None:
        _rewrite_each(result, "content", _block, rewrite)
    if "messages" in result and read_as(_plain_messages, result["messages"]) is None:
        _rewrite_each(result, "messages", _message, rewrite)
    if "contents" in result:
        _rewrite_each(result, "contents", _contents, rewrite)
    if "_meta" in result:
        rewrite_app(result, rewrite)


def rewrite_error(error: RpcError, rewrite: Rewrite) -> RpcError:
    if not mentions(error.fields.get("data"), b'"uri"'):
        return error
    # A copy, since callers who shared one request also share its error.
    return error.but(data=rewrite_key(error.fields["data"], "uri", rewrite))


def rewrite_task(task: Fields, rewrite: Rewrite) -> Fields:
    """Replace the URIs in the result or error that a modern task's state holds."""
    if result := fields_of(task.get("result")):
        rewrite_result(result, rewrite)
        task["result"] = result
    if error := fields_of(task.get("error")):
        task["error"] = rewrite_error(error_of(error), rewrite).fields
    return task


def rewrite_app(owner: Fields, rewrite: Rewrite) -> None:
    """Replace the URI of the app that shows a tool or its result."""
    meta = fields_of(owner.get("_meta"))
    if "ui/resourceUri" in meta:
        meta = owner["_meta"] = rewrite_key(meta, "ui/resourceUri", rewrite)
    if "ui" in meta:
        owner["_meta"] = {**meta, "ui": rewrite_key(meta["ui"], "resourceUri", rewrite)}


def rewrite_key(value: Any, key: str, rewrite: Rewrite) -> Any:
    fields = fields_of(value)
    text = text_of(fields.get(key))
    return value if text is None else {**fields, key: rewrite(text)}


def _rewrite_each(result: Fields, key: str, change: Callable[[Any, Rewrite], Any], rewrite: Rewrite) -> None:
    result[key] = [change(item, rewrite) for item in items_of(result[key])] or result[key]


def _contents(contents: Any, rewrite: Rewrite) -> Any:
    return rewrite_key(contents, "uri", rewrite)


def _block(block: Any, rewrite: Rewrite) -> Any:
    fields = fields_of(block)
    kind = text_of(fields.get("type"))
    if kind == "resource_link":
        return _contents(fields, rewrite)
    if kind == "resource" and "resource" in fields:
        return {**fields, "resource": _contents(fields["resource"], rewrite)}
    return block


def _message(message: Any, rewrite: Rewrite) -> Any:
    fields = fields_of(message)
    return {**fields, "content": _block(fields["content"], rewrite)} if "content" in fields else message
