"""A large message is read in steps, and where a step ends makes no difference."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from trunkline.observe.masking import mask_credentials
from trunkline.protocol import envelope
from trunkline.protocol.counting import MOST_VALUES, STEP, has_more_values

# What may stand in a string, and beside one.
INSIDE = [
    b"\\\\",
    b'\\"',
    b"\\ud800",
    b"\\uDFFF",
    b"\\ud83d\\ude00",
    b"ud800",
    b"NaN",
    b",",
    b"[",
    "é😀".encode(),
]
OUTSIDE = [b"NaN", b"-Infinity", b"Infinity", b"1", b"{}"]
strings = st.lists(st.sampled_from(INSIDE), max_size=6).map(b"".join)
values = st.lists(st.sampled_from(OUTSIDE) | strings.map(lambda text: b'"%b"' % text), max_size=6)
START = b'{"jsonrpc":"2.0","id":1,"result":{"a":'
quick = settings(max_examples=300, deadline=None, derandomize=True)


@quick
@given(strings, values, st.integers(0, 60))
def test_a_payload_crosses_unchanged_wherever_a_step_ends(text, rest, before_end):
    padding = b"x" * (2 * STEP - len(START) - before_end)
    payload = b"[%b]" % b",".join([b'"%b%b"' % (padding, text), *rest, b'"%b"' % (b"y" * 100)])
    line = b"%b%b}}" % (START, payload)
    assert bytes(envelope.large_reply(1, envelope.parse(bytearray(line)).result)) == line


@quick
@given(strings, values, st.integers(0, 40))
def test_values_are_counted_outside_strings_only(text, rest, before_end):
    payload = b"[%b]" % b",".join([b'"%b%b"' % (b"," * (STEP - before_end), text), *rest])
    count = len(json.loads(payload)) + rest.count(b"{}")
    assert has_more_values(Raw(payload), count - 1) and not has_more_values(Raw(payload), count)


@quick
@given(st.binary(max_size=12), st.integers(0, 12))
def test_bad_bytes_are_mended_as_if_in_one_piece(junk, before_end):
    text = b"x" * (2 * STEP - len(START) - before_end) + bytes(byte | 0x80 for byte in junk) + b"y" * 20
    line = b'%b"%b"}}' % (START, text)
    assert envelope.reply(1, envelope.parse(line, mend=True).result) == line.decode(errors="replace").encode()


def test_a_credential_is_masked_wherever_a_part_of_a_long_text_ends():
    for before_end in range(0, 40, 3):
        text = " " * (2**18 - before_end) + "https://a/?token=hush0123456789" + " " * 2**19
        assert mask_credentials(text).strip() == "https://a/?token=***"


@pytest.mark.parametrize("others", [[], [{}] * 15, [{}] * 16, [None], [[]]])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("spare", [100, -1])
def test_values_count_alike_however_many_blocks_hold_them(others, is_nested, spare):
    members = dict.fromkeys(map(str, range(MOST_VALUES - spare)), 0)
    content = [{"resource": members} if is_nested else members, *others]
    data = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"content": content}}).encode()
    if spare > 0:
        assert json.loads(bytes(envelope.parse(data).result["content"])) == content
    else:
        with pytest.raises(envelope.Unreadable, match="more than 100,000"):
            envelope.parse(data)
