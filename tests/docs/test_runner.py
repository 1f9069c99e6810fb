"""The runner fails wherever a reader would be let down."""

import pytest

from tests.docs.runner import Guide


def follow(folder, *blocks, heading=None):
    page = folder / "page.md"
    page.write_text("".join(f"# {n}\n```{block}\n```\n" for n, block in enumerate(blocks)), encoding="utf-8")
    with Guide(page, folder) as guide:
        guide.follow(heading)


def test_files_variables_and_background_commands_carry_over(tmp_path):
    follow(
        tmp_path,
        "json file=in/a.json\n[1, 2, 3]",
        "sh\nNAME=a.json; cd in",
        "sh background\ncat $NAME; sleep 600",
        "text\n[1, … 3]",
        "sh fails\nfalse",
        "sh skip\nfalse",
    )


@pytest.mark.parametrize(
    "blocks",
    [["sh\nfalse\ntrue"], ["sh fails\ntrue"], ["sh\necho a b", "text\nb\na"], ["json\n{}"]],
    ids=["failure", "no failure", "other output", "unmarked"],
)
def test_a_wrong_page_fails(tmp_path, blocks):
    with pytest.raises(AssertionError):
        follow(tmp_path, *blocks)


def test_a_block_that_is_never_reached_fails(tmp_path):
    with pytest.raises(AssertionError, match="never run"):
        follow(tmp_path, "sh\ntrue", "sh\ntrue", heading="0")
