"""Edits that leave the rest of a file alone."""

import json
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.config.documents import parse
from trunkline.install.editing import Draft

seeded = settings(derandomize=True, database=None, deadline=None)
names = st.text('ab ."/\\#[{é', min_size=1, max_size=3)
values = st.recursive(
    st.integers(0, 9) | st.text("a\n'\"/*,}]#", max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=4,
)
tables = st.dictionaries(names, st.fixed_dictionaries({"v": values}), min_size=1, max_size=3)


def edited(name, text, remove=(), **put):
    draft = Draft(Path(name), text.encode())
    for key in remove:
        draft.remove(("s", key))
    for key, value in put.items():
        draft.put(("s", key), value)
    return draft.finish().decode()


def test_json_keeps_comments_indentation_and_line_endings():
    before = '{\n\t"s": {\n\t\t// first\n\t\t"a": {"u": "x//y"}, // why\n\t\t"b": {}\n\t}, /* end */\n}'
    after = '{\n\t"s": {\n\t\t// first\n\t\t// why\n\t\t"c": {\n\t\t\t"k": 1\n\t\t}\n\t}, /* end */\n}'
    assert edited("f.json", before, "ab", c={"k": 1}) == after
    assert edited("f.json", "\ufeff" + before.replace("\n", "\r\n"), "ab", c={"k": 1}) == after.replace(
        "\n", "\r\n"
    )


def test_a_long_history_beside_the_servers_keeps_its_bytes():
    rest = ', "history": ' + json.dumps([{"n": "é}"}] * 9000, separators=(" ,", ": ")) + "}"
    assert edited("f.json", '{"s": {"a": 1}' + rest, "a") == '{"s": {}' + rest


def test_a_name_that_is_written_twice_goes_twice():
    assert json.loads(edited("f.json", '{"s": {"a": 1, "b": 2, "\\u0061": 3}}', "a")) == {"s": {"b": 2}}


def test_toml_keeps_the_comment_that_belongs_to_the_next_table():
    before = 'm = 1\n\n[s.a]\nv = [\n  "[x]",\n]\n\n[s.a.env]\nK = "1"\n\n# about t\n[t]\nv = 2 # two\n'
    assert (
        edited("f.toml", before, "a", c={"k": 1}) == "m = 1\n\n# about t\n[t]\nv = 2 # two\n\n[s.c]\nk = 1\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        "s = {a = {v = 1}, b = {v = 2}}",
        "[s]\na = {v = 1}\nb.v = 2",
        "s.a.v = 1\ns.b = {v = 2}",
        '[s."a"]\nv=1\n[s.b]\nv=2',
    ],
)
def test_every_way_to_write_a_toml_table(text):
    assert tomlkit.loads(edited("f.toml", text, "a", c={"v": 3})) == {"s": {"b": {"v": 2}, "c": {"v": 3}}}


@seeded
@given(tables, st.data())
def test_json_in_any_layout_loses_no_comment(servers, data):
    gaps = st.sampled_from(["", " ", "\n  ", "/*,}#*/", " //#\n"])
    parts = [
        data.draw(gaps) + f"{json.dumps(name)}: {json.dumps(v)}" + data.draw(gaps)
        for name, v in servers.items()
    ]
    text = '{"s": {' + ",".join(parts) + data.draw(st.sampled_from(["", ","])) + data.draw(gaps) + "}}"
    gone = data.draw(st.lists(st.sampled_from(list(servers)), unique=True))
    result = edited("f.json", text, gone, new={"v": 1})
    kept = {name: value for name, value in servers.items() if name not in gone}
    assert parse(Path("f.json"), result.encode()) == {"s": kept | {"new": {"v": 1}}}
    assert [result.count(mark) for mark in ("/*,}#*/", "//#\n")] == [
        text.count(mark) for mark in ("/*,}#*/", "//#\n")
    ]


@seeded
@given(tables, st.booleans())
def test_a_table_that_is_taken_out_and_put_back_is_the_same(servers, as_toml):
    document = {"s": servers, "other": {"v": 1}}
    path, text = (
        (Path("f.toml"), tomlkit.dumps(document)) if as_toml else (Path("f.json"), json.dumps(document))
    )
    draft = Draft(path, text.encode())
    sources = {name: draft.source_of(("s", name)) for name in servers}
    for name in servers:
        draft.remove(("s", name))
    assert not parse(path, draft.finish()).get("s")
    for name, value in servers.items():
        draft.put(("s", name), value, sources[name])
    assert parse(path, draft.finish()) == document
