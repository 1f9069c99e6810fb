"""Every link between the pages leads to a file, and to a heading in it."""

import re

import pytest
from markdown_it import MarkdownIt

from tests.support.programs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """The ids that GitHub gives to a page's headings."""
    tokens = parsed(page)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_link_is_broken(page):
    def is_broken(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    parts = [part for token in parsed(page) for part in token.children or ()]
    links = [part.attrGet("href") or part.attrGet("src") for part in parts]
    assert [link for link in links if link and "://" not in link and is_broken(link)] == []
