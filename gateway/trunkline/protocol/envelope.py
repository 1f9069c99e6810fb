"""JSON-RPC messages, opened one level deep."""

import re
from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import UNSET, Raw, UnsetType

from trunkline.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, RpcError
from trunkline.protocol.wire import Fields, decode, encode, fields_of, freeze, text_of, value_of

Id = int | float | str


class Message(msgspec.Struct, gc=False):
    """A request, notification or reply, whose values are still encoded."""

    jsonrpc: str
    id: Id | UnsetType | None = UNSET
    method: str | None = None
    params: dict[str, Raw] | None = None
    result: dict[str, Raw] | UnsetType | None = UNSET
    error: dict[str, Raw] | None = None


class Unreadable(RpcError):
    """Bytes that are no message. `id` and `is_reply` hold what could be made out all the same."""

    def __init__(self, code: int, message: str, data: bytes = b"") -> None:
        super().__init__(code, message)
        self.id, self.is_reply = _salvage(data)


_message = msgspec.json.Decoder(Message)
_value = msgspec.json.Decoder(Raw)
_batch = msgspec.json.Decoder(list[Raw])
_object = msgspec.json.Decoder(dict[str, Raw])
_BATCH = re.compile(rb"\s*\[")
_ID = rb'"id"\s*:\s*(-?\d{1,40}|"[^"\\]{0,200}")\s*'
_PLAIN_MEMBER = rb'\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*'
_ID_FIRST = re.compile(rb"\s*\{(?:%b,)*\s*%b," % (_PLAIN_MEMBER, _ID))
_ID_LAST = re.compile(rb",\s*%b(?:,%b)*\}\s*\Z" % (_ID, _PLAIN_MEMBER))
_REPLY = re.compile(rb'\s*\{(?:(?:%b|\s*%b),)*\s*"(?:result|error)"' % (_PLAIN_MEMBER, _ID))
# Splitting a batch takes a hundred times the size of a tiny member, so they are counted first.
_LARGEST_BATCH = 250_000
# How much of either end of a message is searched for its id.
EDGE = 512
# As numbers, since `in` finds those in bytes several times faster.
LINE_FEED, RETURN, _BRACE = b"\n\r{"


def parse(data: bytes, *, mend: bool = False) -> Message | list[bytes]:
    """Read a message, or split a batch into its members. Raises `Unreadable`.

    With `mend`, bytes that are not UTF-8 are replaced rather than refused.
    """
    # A payload is copied into a line as it is. A tab means what a line break does: space between
    # tokens, and an error inside a string.
    if LINE_FEED in data or RETURN in data:
        data = data.replace(b"\n", b"\t").replace(b"\r", b"\t")
    try:
        if not data.isascii():
            data = _as_utf8(data, mend)
        if data and data[0] != _BRACE and _BATCH.match(data):
            if data.count(b",") > _LARGEST_BATCH:
                text = f"A batch holds {_LARGEST_BATCH:,} values at most. Send its messages singly."
                raise Unreadable(INVALID_REQUEST, text)
            return [encode(member) for member in decode(_batch, data)]
        message = decode(_message, data)
    except msgspec.ValidationError as error:
        raise Unreadable(INVALID_REQUEST, f"Not a JSON-RPC message: {error}", data) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Unreadable(PARSE_ERROR, f"Not valid JSON in UTF-8: {error}", data) from None
    except RecursionError:
        raise Unreadable(INVALID_REQUEST, "The message is nested too deeply. Flatten it.", data) from None
    if message.jsonrpc != "2.0":
        raise Unreadable(INVALID_REQUEST, 'Not a JSON-RPC message: "jsonrpc" must be "2.0".', data)
    if message.method is None:
        if message.result is UNSET and message.error is None:
            raise Unreadable(INVALID_REQUEST, 'A message needs a "method", "result" or "error".', data)
    elif message.id is None:
        raise Unreadable(INVALID_REQUEST, 'A request\'s "id" must be a string or a number.')
    return message


def _as_utf8(data: bytes, mend: bool) -> bytes:
    try:
        data.decode()
    except UnicodeDecodeError:
        if not mend:
            raise
        data = data.decode(errors="replace").encode()
    return data.removeprefix(BOM_UTF8)


def parse_value(text: str) -> Raw:
    """Read JSON that came as a string. What is not JSON stays that string."""
    data = text.replace("\n", "\t").replace("\r", "\t").encode()
    try:
        return decode(_value, data)
    except (msgspec.DecodeError, RecursionError):
        return freeze(text)


def parse_member(data: bytes) -> Message:
    message = parse(data)
    if isinstance(message, list):
        raise Unreadable(INVALID_REQUEST, "A batch cannot hold a batch.")
    return message


def oversize(edges: bytes, limit: int) -> Unreadable:
    text = f"The message is larger than {limit / 2**20:g} MiB (limits.messageMegabytes)."
    return Unreadable(INVALID_REQUEST, text, edges)


def _salvage(data: bytes) -> tuple[Id | None, bool]:
    """Find the id of a broken message, so that whoever waits for it can be told."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        fields = decode(_object, data)
        found = value_of(fields.get("id"))
        is_reply = (
            "jsonrpc" in fields and "method" not in fields and ("result" in fields or "error" in fields)
        )
        return (found if type(found) in (int, str) else None), is_reply
    head, tail = data[:EDGE], data[-EDGE:]
    match = _ID_FIRST.match(head) or _ID_LAST.search(tail)
    found = value_of(Raw(match[1].decode(errors="replace"))) if match else None
    return found, bool(_REPLY.match(head)) and b'"jsonrpc"' in head + tail


def error_of(fields: Fields) -> RpcError:
    """Turn a peer's error object into an exception that keeps all of it."""
    code = value_of(fields.get("code"))
    error = RpcError(code if type(code) is int else INTERNAL_ERROR, text_of(fields.get("message")) or "")
    error.fields = {**fields, **error.fields}
    return error


def meta_of(fields: Fields) -> Fields:
    return fields_of(fields["_meta"]) if "_meta" in fields else {}


def request(id: Id, method: str, params: Fields) -> bytes:
    return encode({"jsonrpc": "2.0", "id": id, "method": method, "params": params})


def notification(method: str, params: Fields) -> bytes:
    if not params:
        return encode({"jsonrpc": "2.0", "method": method})
    return encode({"jsonrpc": "2.0", "method": method, "params": params})


def reply(id: Any, result: Fields) -> bytes:
    return encode({"jsonrpc": "2.0", "id": id, "result": result})


def refusal(id: Any, error: RpcError) -> bytes:
    return encode({"jsonrpc": "2.0", "id": None if id is UNSET else id, "error": error.fields})


def tool_error(text: str) -> Fields:
    """A failure in the form that a model gets to read."""
    return {"content": [{"type": "text", "text": text}], "isError": True}
