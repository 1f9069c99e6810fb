import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from tests.cache.stage import received
from trunkline.cache import policy
from trunkline.cache.keys import LARGEST_PARSED, key_of
from trunkline.config.models import ServerConfig


def key(arguments):
    return key_of(received(b'{"arguments":%b}' % arguments.encode()))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('{"a":1,"b":{"c":[1,2],"d":null}}', '{ "b": {"d": null,\n "c": [1, 2]}, "a": 1 }'),
        ('{"é":"😀/"}', r'{"\u00e9":"\ud83d\ude00\/"}'),
        (r'{"a":"\ud83d","b":NaN}', r'{"b": NaN, "a": "\ud83d"}'),
    ],
)
def test_spelling_does_not_matter(one, other):
    assert key(one) == key(other)


def test_every_difference_of_meaning_does():
    values = [
        "1",
        "true",
        '"1"',
        "1.0",
        "[1]",
        "null",
        '"null"',
        "0",
        "-0",
        "false",
        "[]",
        "{}",
        "[1,2]",
        "[2,1]",
    ]
    values += ["9007199254740992", "9007199254740993", "1" * 5000, "1" * 4999 + "2", "1e999", "2e999"]
    values += [
        "0.1",
        "0.10000000000000000001",
        "NaN",
        '"NaN"',
        "Infinity",
        r'"\ud83d"',
        r'"\ud83e"',
        r'"\\ud83d"',
    ]
    values += [
        '{"k":1}',
        '{"k":2}',
        '{"k":1,"k":2}',
        '{"k":2,"k":1}',
        '{"k":3,"k":2}',
        '{"K":1}',
        '[["k",1]]',
    ]
    values += ['"é"', '"e\u0301"', *(json.dumps("x" * LARGEST_PARSED + end) for end in "ab")]
    assert len({key(f'{{"a":{value}}}') for value in values}) == len(values)


def test_what_cannot_be_parsed_still_has_a_key_of_its_own():
    deep = [b"[" * 100_000 + middle + b"]" * 100_000 for middle in (b"1", b"2")]
    assert len({key_of(Raw(text)) for text in [*deep, b'"\xff"', b'"\xfe"']}) == 4


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=8,
)


def shuffled(value, rng):
    if isinstance(value, dict):
        return {name: shuffled(value[name], rng) for name in rng.sample(list(value), len(value))}
    return [shuffled(item, rng) for item in value] if isinstance(value, list) else value


@settings(derandomize=True, deadline=None, database=None)
@given(values, values)
def test_keys_are_equal_just_when_the_values_are(one, other):
    respelled = json.dumps(shuffled(one, random.Random(0)), indent=1, ensure_ascii=False)
    assert key(json.dumps(one)) == key(respelled)
    same = json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
    assert (key(json.dumps(one)) == key(json.dumps(other))) == same


def test_the_most_exact_rule_wins_and_a_wildcard_takes_no_write():
    server = ServerConfig(name="s", cache={"*": 60, "search_*": 300, "search_live": 0, "render": 5})
    tools = {"list": True, "search_docs": True, "search_live": True, "render": False, "search_index": False}
    assert [policy.tool_seconds(server, *tool) for tool in tools.items()] == [60, 300, 0, 5, 0]
    assert policy.skipped_by_wildcard(server, tools) == ["search_index"]
