"""What holds for the name and URI of anything, under any prefix."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.protocol import headers
from trunkline.protocol.names import expose_name, expose_uri, may_expose, split_uri, tag_of

quick = settings(max_examples=300, derandomize=True, deadline=None)
# Random text rarely differs only in what is lost when a name is made to fit.
alike = st.text("aA1_- .+/é", min_size=1, max_size=4)
names = st.text(min_size=1) | alike | alike.map(lambda end: "x" * 70 + end)
pairs = st.lists(names, min_size=2, max_size=2, unique=True)
uris = st.tuples(st.sampled_from(["", "ui://", "file:///", "a+", "ui://a+", "https://"]), st.text()).map(
    "".join
)


@quick
@given(names, pairs, st.integers(24, 128))
def test_one_servers_names_are_valid_and_distinct_and_lead_to_it(prefix, originals, limit):
    exposed = {expose_name(prefix, name, limit) for name in originals}

    assert len(exposed) == 2
    for name in exposed:
        assert re.fullmatch(r"[A-Za-z0-9_-]+", name)
        assert len(name) <= limit
        assert may_expose(prefix, name, limit)


@quick
@given(pairs, names, uris)
def test_two_servers_never_share_a_name_or_a_uri(prefixes, name, uri):
    assert len({expose_name(prefix, name, 46) for prefix in prefixes}) == 2
    assert len({expose_uri(tag_of(prefix), uri) for prefix in prefixes}) == 2


@quick
@given(names, uris)
def test_a_uri_maps_back(prefix, uri):
    tag = tag_of(prefix)
    exposed = expose_uri(tag, uri)

    assert re.fullmatch(r"[a-z][a-z0-9-]*", tag)
    assert exposed.startswith("ui://") == uri.startswith("ui://")
    assert split_uri(exposed) == (tag, uri)


@quick
@given(st.text() | st.text().map("=?base64?{}?=".format))
def test_any_name_fits_a_header_and_comes_out_again(text):
    header = headers.wrap(text)

    assert re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", header)
    assert headers.unwrap(header.encode()) == text
