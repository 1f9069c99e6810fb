import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trunkline.protocol.wire import finish
from trunkline.providers.search.ranking import ToolIndex
from trunkline.providers.search.signatures import brief

ZONE = {"properties": {"options": {"properties": {"unit": {"enum": ["celsius"], "description": "A scale"}}}}}
TOOLS = [
    {"name": "git__git_commit", "description": "Records changes to the repository."},
    {
        "name": "git__git_log",
        "description": "Shows the commit logs. Use git_commit to commit, commit, commit.",
    },
    {"name": "files__createDirectory", "description": "Creates a directory."},
    {"name": "files__delete_directory", "description": "Deletes a directory."},
    {"name": "hub__get_pull_request", "description": "Gets a pull request from GitHub."},
    {"name": "weather__now", "description": "今日の天気予報を返します", "inputSchema": ZONE},
    {"name": "café__menu", "description": "Crème brûlée"},
    {"name": "a__the"},
    {"name": "the"},
    {"name": "tracker__get_issue", "description": "Gets an issue by its key."},
]


def search(tools, query, limit):
    index = ToolIndex()
    finish(index.build(tools))
    return finish(index.search(query, limit))


def found(query, limit=5, tools=TOOLS):
    return [tools[position]["name"] for position in search(tools, query, limit)]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("committing", "git__git_commit"),
        ("make a new folder", "files__createDirectory"),
        ("remove the folder", "files__delete_directory"),
        ("show PR 7", "hub__get_pull_request"),
        ("github", "hub__get_pull_request"),
        ("ENG-404", "tracker__get_issue"),
        ("celsius", "weather__now"),
        ("do I need an umbrella", "weather__now"),
        ("scale", "weather__now"),
        ("明日の天気は", "weather__now"),
        ("celsuis", "weather__now"),
        ("reposi", "git__git_commit"),
        ("CREME", "café__menu"),
        ('"logs" AND (NEAR* -', "git__git_log"),
    ],
)
def test_the_right_tool_is_first(query, first):
    assert found(query)[0] == first


def test_an_exact_name_is_first_with_or_without_its_prefix():
    assert found(" The ") == ["the", "a__the"]
    for tool in TOOLS:
        assert found(tool["name"], 1) == [tool["name"]]


def test_a_question_prefers_a_tool_that_reads_and_an_order_one_that_writes():
    tools = [
        {"name": "pay__invoice_void"},
        {"name": "pay__invoice_due", "annotations": {"readOnlyHint": True}},
    ]
    for listed in (tools, tools[::-1]):
        assert found("is there an invoice", 1, listed) == ["pay__invoice_due"]
        assert found("cancel the invoice", 1, listed) == ["pay__invoice_void"]


def test_a_server_that_knows_the_subject_wins_a_tie():
    names = ["a__delete_thing", "a__feed_cat", "b__delete_thing", "b__watch_pod"]
    ranked = found("delete the pod", tools=[{"name": name} for name in names])
    assert ranked.index("b__delete_thing") < ranked.index("a__delete_thing")


@pytest.mark.parametrize("slip", ["forcast", "orecasts", "foreecast", "forekast", "ofrecast", "forecsat"])
def test_a_slip_in_a_long_word_is_forgiven_on_either_side_while_other_words_match(slip):
    def first(query, word):
        tools = [{"name": "a__get_first"}, {"name": "a__get_second", "description": f"{word}."}]
        return found(f"get the {query}", 1, tools)

    assert first(slip, "forecast") == first("forecast", slip) == ["a__get_second"]
    assert first("umbrella", slip) == ["a__get_second"]
    assert first("foxxcast", "forecast") == ["a__get_first"]


def test_no_match_and_no_room_give_nothing():
    assert (
        found("zebra")
        == found(" ")
        == found("commit", 0)
        == found("commit", -1)
        == found("a", tools=[])
        == []
    )


def test_a_tool_is_found_among_ten_thousand_that_share_its_other_words():
    tools = [{"name": f"crm__get_record_{n}", "description": "Gets a record."} for n in range(10_000)]
    tools[-1]["description"] = "Gets a record, with its invoices."
    assert found("get a crm record and invoice", 3, tools) == [tools[n]["name"] for n in (-1, 0, 1)]


def test_a_deep_schema_is_indexed():
    schema = {"description": "needle"}
    for _ in range(5000):
        schema = {"items": [schema]}
    assert found("deep", tools=[{"name": "deep", "inputSchema": schema}]) == ["deep"]


KEYS = st.sampled_from(
    [
        "type",
        "items",
        "anyOf",
        "required",
        "name",
        "title",
        "description",
        "inputSchema",
        "properties",
        "enum",
        "annotations",
    ]
)
TEXT = st.text(st.characters(), max_size=20) | st.text("ab_ .\ud800天", max_size=8)
JUNK = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=5,
)


@settings(
    derandomize=True, deadline=None, max_examples=100, database=None, suppress_health_check=list(HealthCheck)
)
@given(st.lists(st.dictionaries(KEYS, JUNK), max_size=5), TEXT, st.integers(0, 6))
def test_any_query_over_any_definitions_gives_distinct_positions(tools, query, limit):
    positions = search(tools, query, limit)
    assert len(positions) == len(set(positions)) <= limit
    assert set(positions) <= set(range(len(tools)))
    assert all(len(brief(tool)["signature"]) < 140 for tool in tools)


def test_a_signature_has_required_arguments_first_and_a_bound():
    properties = {
        "tags": {"type": "array", "items": {"type": ["string", "integer"]}},
        "size": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "zone": {"enum": [f"zone-{n}" for n in range(400)]},
        **{f"option_{n}": {} for n in range(400)},
    }
    schema = {"properties": properties, "required": ["zone"]}
    assert brief({"name": "a", "description": "Does it.\nSlowly.", "inputSchema": schema}) == {
        "name": "a",
        "signature": "(zone: 'zone-0'|'zone-1'|'zone-2'|'zone-3'|…, tags?: (string|integer)[],"
        " size?: integer, option_0?: any, option_1?: any, …)",
        "description": "Does it.",
    }
