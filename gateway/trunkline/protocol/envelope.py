"""JSON-RPC messages, parsed one level deep.

Only the envelope and the keys of `params`, `result` or `error` are decoded. Their values stay slices of the
bytes that arrived, and are relayed as they are. A large message is parsed by a generator, so that its caller
can let other work run between the steps.
"""

import re
from codecs import BOM_UTF8, utf_8_decode
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import UNSET, Raw, UnsetType

from trunkline.protocol.counting import (
    FEW_BYTES,
    MOST_VALUES,
    STEP,
    Bytes,
    CountedKey,
    TooManyValues,
    check_members,
    count_levels,
    counting_decoder,
)
from trunkline.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, LIMIT_REACHED, PARSE_ERROR, RpcError
from trunkline.protocol.wire import (
    Fields,
    Frame,
    decode,
    encode,
    encode_frame,
    fields_of,
    finish,
    freeze,
    is_object,
    mask,
    text_of,
    value_of,
)

Id = int | float | str


class Message(msgspec.Struct, gc=False):
    """A request, notification or reply, whose payloads are slices of the bytes that it came in."""

    jsonrpc: str
    id: Id | UnsetType | None = UNSET
    method: str | None = None
    params: dict[str, Raw] | None = None
    result: dict[str, Raw] | UnsetType | None = UNSET
    error: dict[str, Raw] | None = None
    # How many bytes those slices keep in memory. It is set here, and is no member of the JSON.
    size: int = msgspec.field(default=0, name="\x7fsize")


class _CountedMessage(Message, gc=False):
    """A message that is large enough to hold too many values."""

    params: dict[CountedKey, Raw] | None = None  # type: ignore[assignment]
    result: dict[CountedKey, Raw] | UnsetType | None = UNSET  # type: ignore[assignment]
    error: dict[CountedKey, Raw] | None = None  # type: ignore[assignment]


class Unreadable(RpcError):
    """Bytes that are no message. `id` and `is_reply` hold what could be made out all the same."""

    def __init__(self, code: int, message: str, data: Bytes = b"") -> None:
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
# The members of params or of a result that the gateway opens, and to how many levels.
_OPENED = {
    "_meta": 1,
    "content": 3,
    "contents": 2,
    "messages": 4,
    "inputRequests": 3,
    "inputResponses": 2,
    "notifications": 2,
}
_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, TooManyValues)
# How much of either end of a message is searched for its id.
EDGE = 512
# As numbers, since `in` finds those in bytes several times faster.
LINE_FEED, RETURN = b"\n\r"
# A payload is relayed in a line as it is. A tab means what a line break does: space between tokens, and an
# error inside a string.
_ONE_LINE = bytes.maketrans(b"\n\r", b"\t\t")


def parse(data: Bytes, *, mend: bool = False) -> Message | list[bytes]:
    """Read a message, or split a batch into its members. Raises `Unreadable`.

    With `mend`, bytes that are not UTF-8 are replaced rather than refused. On the event loop, a message of
    more than `FEW_BYTES` is for `parse_in_steps`.
    """
    if len(data) > FEW_BYTES:
        return finish(parse_in_steps(data, mend=mend))
    if LINE_FEED in data or RETURN in data:
        data = data.translate(_ONE_LINE)
    try:
        if not data.isascii():
            data = finish(_as_utf8(data, mend))
        try:
            return _checked(decode(_message, data), data)
        except msgspec.ValidationError:
            if not _BATCH.match(data):
                raise
        return [encode(member) for member in decode(_batch, data)]
    except _FAULTS as fault:
        raise _unreadable(fault, data) from None


def parse_in_steps(data: Bytes, *, mend: bool = False) -> Generator[None, None, Message | list[bytes]]:
    """Do as `parse`, and refuse too many values. No step passes over all the bytes more than twice."""
    if len(data) <= FEW_BYTES:
        return parse(data, mend=mend)
    if LINE_FEED in data or RETURN in data:
        data = data if isinstance(data, bytearray) else bytearray(data)
        for start in range(0, len(data), STEP):
            data[start : start + STEP] = data[start : start + STEP].translate(_ONE_LINE)
            yield
    try:
        if not data.isascii():
            data = yield from _as_utf8(data, mend)
        yield
        try:
            return (yield from _open_counted(data))
        except msgspec.DecodeError as error:
            if isinstance(error, msgspec.ValidationError):
                raise
        yield
        data = yield from mask(data)
        yield
        return (yield from _open_counted(data))
    except _FAULTS as fault:
        problem = fault.with_traceback(None)
    yield
    raise _unreadable(problem, data)


def _open_counted(data: Bytes) -> Generator[None, None, Message | list[bytes]]:
    if _BATCH.match(data):
        check_members(data)
        yield
        members = []
        for member in _batch.decode(data):
            members.append(encode(member))
            yield
        return members
    message: Message = counting_decoder(_CountedMessage).decode(data)
    allowed = MOST_VALUES
    yield
    for part in ("params", "result", "error"):
        if counted := getattr(message, part):
            fields = {str(key): value for key, value in counted.items()}
            setattr(message, part, fields)
            allowed -= len(fields)
            for key in fields.keys() & _OPENED:
                allowed = yield from count_levels(fields[key], _OPENED[key], allowed)
    if message.error and is_object(details := message.error.get("data")):
        yield from count_levels(details, 1, allowed)  # type: ignore[arg-type]
    return _checked(message, data)


def _unreadable(fault: Exception, data: Bytes) -> Unreadable:
    if isinstance(fault, TooManyValues):
        return Unreadable(INVALID_REQUEST, str(fault), data)
    if isinstance(fault, msgspec.ValidationError):
        return Unreadable(INVALID_REQUEST, f"Not a JSON-RPC message: {fault}", data)
    if isinstance(fault, RecursionError):
        return Unreadable(INVALID_REQUEST, "The message is nested too deeply. Flatten it.", data)
    return Unreadable(PARSE_ERROR, f"Not valid JSON in UTF-8: {fault}", data)


def _checked(message: Message, data: Bytes) -> Message:
    message.size = len(data)
    if message.jsonrpc != "2.0":
        raise Unreadable(INVALID_REQUEST, 'Not a JSON-RPC message: "jsonrpc" must be "2.0".', data)
    if message.method is None:
        if message.result is UNSET and message.error is None:
            raise Unreadable(INVALID_REQUEST, 'A message needs a "method", "result" or "error".', data)
    elif message.id is None:
        raise Unreadable(INVALID_REQUEST, 'A request\'s "id" must be a string or a number.')
    return message


def _as_utf8(data: Bytes, mend: bool) -> Generator[None, None, Bytes]:
    if data.startswith(BOM_UTF8):
        data = data[len(BOM_UTF8) :]
    start, mended = 0, None
    while start < len(data):
        piece, is_last = data[start : start + STEP], start + STEP >= len(data)
        try:
            text, used = utf_8_decode(piece, "strict" if mended is None else "replace", is_last)
        except UnicodeDecodeError:
            if not mend:
                raise
            mended = bytearray(memoryview(data)[:start])
            continue
        if mended is not None:
            mended += text.encode()
        start += used
        yield
    return data if mended is None else mended


def parse_value(text: str) -> Raw:
    """Read JSON that came as a string. What is not JSON stays that string."""
    data = text.replace("\n", "\t").replace("\r", "\t").encode()
    try:
        return decode(_value, data)
    except (msgspec.DecodeError, RecursionError):
        return freeze(text)


def parse_member(data: bytes) -> Message:
    return single(parse(data))


def single(message: Message | list[bytes]) -> Message:
    """Return a batch's member as it was parsed. Raises `Unreadable`."""
    if isinstance(message, list):
        raise Unreadable(INVALID_REQUEST, "A batch cannot hold a batch.")
    return message


def oversize(edges: bytes, limit: int, refusal: str = "") -> Unreadable:
    """`refusal` is the reason if the message was dropped for want of room, and not for its size."""
    if refusal:
        return Unreadable(LIMIT_REACHED, refusal, edges)
    text = f"The message is larger than {limit / 2**20:g} MiB (limits.messageMegabytes)."
    return Unreadable(INVALID_REQUEST, text, edges)


def _salvage(data: Bytes) -> tuple[Id | None, bool]:
    """Find the id of a broken message, so that whoever waits for it can be told."""
    with suppress(*_FAULTS):
        if len(data) > FEW_BYTES:
            fields = counting_decoder(dict[CountedKey, Raw]).decode(data)
        else:
            fields = decode(_object, data)
        found = value_of(fields.get("id"))
        is_reply = (
            "jsonrpc" in fields and "method" not in fields and ("result" in fields or "error" in fields)
        )
        return (found if type(found) in (int, str) else None), is_reply
    head, tail = bytes(data[:EDGE]), bytes(data[-EDGE:])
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


def large_request(id: Id, method: str, params: Fields) -> Frame:
    """A request that may be large, for a transport that can send it in pieces."""
    return encode_frame({"jsonrpc": "2.0", "id": id, "method": method, "params": params}, params)


def notification(method: str, params: Fields) -> bytes:
    if not params:
        return encode({"jsonrpc": "2.0", "method": method})
    return encode({"jsonrpc": "2.0", "method": method, "params": params})


def reply(id: Any, result: Fields) -> bytes:
    return bytes(large_reply(id, result))


def large_reply(id: Any, result: Fields) -> Frame:
    return encode_frame({"jsonrpc": "2.0", "id": id, "result": result}, result)


def refusal(id: Any, error: RpcError) -> bytes:
    return encode({"jsonrpc": "2.0", "id": None if id is UNSET else id, "error": error.fields})


def tool_error(text: str) -> Fields:
    """A failure in the form that a model gets to read."""
    return {"content": [{"type": "text", "text": text}], "isError": True}
