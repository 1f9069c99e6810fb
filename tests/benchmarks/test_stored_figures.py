"""The page is made from the data file, and renewing one row loses no other."""

import shutil

from benchmarks.report.data import read_results, store_result
from benchmarks.report.page import write_page
from benchmarks.rows.figures import Figures, Result
from tests.support.programs import ROOT

NAMES = ["small", "resource"]


def row(name, rate, measured="Monday."):
    figures = {"Trunkline": Figures(0.001, rate, cpu=0.00002, memory=30.0)}
    return Result(name, name, 32, figures, measured=measured)


def test_a_renewed_row_leaves_the_others_and_the_page_says_when_each_was_measured(tmp_path):
    shutil.copy(ROOT / "docs" / "performance.md", tmp_path)
    (tmp_path / "images").mkdir()
    data = tmp_path / "performance.json"
    for result in (row("resource", 111.0), row("small", 222.0), row("resource", 333.0, "Tuesday.")):
        write_page(store_result(data, result, NAMES), tmp_path)

    assert list(read_results(data).values()) == [row("small", 222.0), row("resource", 333.0, "Tuesday.")]
    page = (tmp_path / "performance.md").read_text(encoding="utf-8")
    assert "| small | 32 |  | 222 |" in page
    assert "| resource | 32 |  | 333 |" in page
    assert "Measured on Monday.\n\n`resource`: measured on Tuesday." in page
    assert ">222<" in (tmp_path / "images" / "performance.svg").read_text(encoding="utf-8")


def test_a_failed_row_is_stored_only_where_there_are_no_earlier_figures(tmp_path):
    data = tmp_path / "performance.json"
    store_result(data, row("small", 222.0), NAMES)
    failed = {name: Result(name, name, failures={"Trunkline": "HTTP 500"}) for name in NAMES}
    for result in failed.values():
        store_result(data, result, NAMES)

    assert read_results(data) == {"small": row("small", 222.0), "resource": failed["resource"]}
