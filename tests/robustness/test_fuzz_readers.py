"""Seeded fuzzing of the line, event and envelope readers, each against a plain model of it.

`FUZZ_ROUNDS` makes the run longer.
"""

import json
import os
import random
import re
import tracemalloc

import pytest
from msgspec import UNSET

from trunkline.protocol import envelope
from trunkline.protocol.envelope import Unreadable
from trunkline.protocol.framing import Events, Lines, Oversize

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 5000))
MESSAGES = [
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"x":[1.5,null]}}}',
    b'{"result":{"content":[{"type":"text","text":"\\ud83d\\ude00 \xc3\xa9"}]},"jsonrpc":"2.0","id":"k"}',
    b'{"jsonrpc":"2.0","id":2,"error":{"code":-1,"message":"no","data":{"a":NaN,"b":"\\ud83d"}}}',
    b'[{"jsonrpc":"2.0","method":"notifications/x"},{"jsonrpc":"2.0","id":3,"result":{}}]',
]
SPLINTERS = [
    *(bytes([byte]) for byte in b'{}[]",:\\\n\r\t\x00\xff\xc3 -0e.'),
    *(b"NaN", b"-Infinity", b"1e999", b"9" * 5000, b"\\ud800", b"\\udc00", b"\\u", b"null", b"true"),
    *(b'"id":', b'"method":', b'"result":', b"[" * 3000, b'{"a":' * 3000, b"\xef\xbb\xbf", b"\xed\xa0\x80"),
]
EVENT_PARTS = [
    b"data",
    b"data: ",
    b"event:",
    b"id: ",
    b"retry: ",
    b":",
    b" ",
    b"7",
    b"x" * 30,
    b"\xff",
    b"\x00",
]


def in_pieces(data, chance):
    cuts = sorted(chance.choices(range(len(data) + 1), k=chance.randrange(8)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def plain(frame):
    return None if isinstance(frame, Oversize) else frame


def test_lines_do_not_depend_on_how_the_bytes_arrive():
    chance = random.Random(1)
    for _ in range(ROUNDS):
        data = b"".join(chance.choices([b"\n", b"\r", b"a", b"\xff" * 9, b"x" * 700], k=chance.randrange(20)))
        lines = Lines(limit := chance.choice([1, 10, 700, 1500]))
        found = [*(line for piece in in_pieces(data, chance) for line in lines.feed(piece)), lines.flush()]
        assert [*map(plain, found)] == [line if len(line) <= limit else None for line in data.split(b"\n")]


def events_by_the_standard(stream, limit):
    kind, data = b"", []
    for line in re.split(rb"\r\n|\r|\n", stream)[:-1]:
        name, _, value = line.partition(b":")
        if name == b"data":
            data.append(value.removeprefix(b" "))
        elif name == b"event":
            kind = value.removeprefix(b" ")
        elif not line:
            if joined := b"\n".join(data):
                yield kind or b"message", joined if len(joined) <= limit else None
            kind, data = b"", []


def test_events_are_read_as_the_standard_says():
    chance, seen = random.Random(2), set()
    for _ in range(ROUNDS):
        lines = [b"".join(chance.choices(EVENT_PARTS, k=chance.randrange(4))) for _ in range(30)]
        starts = chance.choices([b"", b"data:"], k=30)
        ends = chance.choices([b"\n", b"\r", b"\r\n"], k=30)
        stream = b"".join(b"".join(parts) for parts in zip(starts, lines, ends, strict=True))
        events = Events(limit := chance.choice([100, 1000]))
        found = [
            (kind, plain(data)) for piece in in_pieces(stream, chance) for kind, data in events.feed(piece)
        ]
        assert found == list(events_by_the_standard(stream, limit))
        seen |= {type(data) for _, data in found}
    assert seen == {bytes, type(None)}


def test_events_that_come_one_to_a_read_are_read_the_same():
    chance = random.Random(5)
    fields = [b"event: message", b"event: other", b"id: 7", b"id: a b", b"id: ", b": note", b"data: x"]
    for _ in range(ROUNDS):
        whole, bytewise, end = Events(100), Events(100), chance.choice([b"\n", b"\r\n"])
        for _ in range(3):
            lines = [
                *chance.choices(fields, k=chance.randrange(3)),
                b"data: " + b" y" * chance.choice([1, 60]),
            ]
            data = end.join([*lines, b"", b""])
            slowly = [event for byte in data for event in bytewise.feed(bytes([byte]))]
            assert [(k, plain(d)) for k, d in whole.feed(data)] == [(k, plain(d)) for k, d in slowly]
            assert whole.last_id == bytewise.last_id


def damaged(chance):
    data = bytearray(chance.choice(MESSAGES))
    for _ in range(chance.randrange(4)):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 0, 1, 5, 200])] = chance.choice(
            [*SPLINTERS, b"", chance.randbytes(2)]
        )
    return bytes(data)


def loads(data):
    return json.loads(data.decode("utf-8-sig"), parse_constant=str, parse_int=str, parse_float=str)


def relay(data):
    """Read a message, and check that what would be passed on is one line that means the same."""
    try:
        message = envelope.parse(data)
    except Unreadable as problem:
        assert loads(envelope.refusal(problem.id, problem))["error"]["code"] in ("-32700", "-32600")
        return "refused"
    if isinstance(message, list):
        for member in message:
            relay(member)
        return "batch"
    for key in ("params", "result", "error"):
        if (fields := getattr(message, key)) not in (None, UNSET):
            frame = envelope.reply(None if message.id is UNSET else message.id, fields)
            assert b"\n" not in frame and b"\r" not in frame
            assert loads(frame)["result"] == loads(data)[key]
    if message.error is not None:
        loads(envelope.refusal(1, envelope.error_of(message.error)))
    return "relayed"


def test_a_damaged_envelope_is_refused_or_relayed_unchanged():
    chance = random.Random(3)
    assert {relay(damaged(chance)) for _ in range(ROUNDS * 4)} == {"refused", "batch", "relayed"}


@pytest.mark.parametrize("unit", [b" ", b'"', b"\\", b'"id":1,', b"\\ud800", b'"NaN', b"NaN,", b"[", b"1"])
def test_repetition_does_not_hang_the_envelope_reader(unit):
    for start in (b"", b'{"jsonrpc":"2.0",', b'{"jsonrpc":"2.0","result":{"a":'):
        assert relay(start + unit * (500_000 // len(unit))) == "refused"


@pytest.mark.parametrize("unit", [b"x", b"data:xx\n", b"data\n", b": comment\n"])
def test_an_event_without_end_takes_little_more_memory_than_the_limit(unit):
    events, piece = Events(100_000), unit * (4096 // len(unit))
    tracemalloc.start()
    try:
        assert not any(events.feed(piece) for _ in range(100))
        assert tracemalloc.get_traced_memory()[1] < 300_000
    finally:
        tracemalloc.stop()
