"""The report must not flatter Trunkline."""

import pytest

from benchmarks.report.tables import paths_table
from benchmarks.report.targets import targets_table
from benchmarks.rows.figures import Figures, Result


def small(rates, **failures):
    figures = {name: Figures(median=1, rate=rate, cpu=1 / rate, memory=1) for name, rate in rates.items()}
    return Result("small", "Small call", 32, figures, failures)


@pytest.mark.parametrize(
    ("best", "ending"),
    [
        (400, "2.50 (FastMCP) | met |"),
        (800, "1.25 (FastMCP) | **missed** |"),
        (2000, "0.50 (FastMCP) | **a peer wins** |"),
    ],
)
def test_a_path_is_judged_against_the_best_peer(best, ending):
    assert paths_table([small({"Trunkline": 1000, "mcp-hub": 100, "FastMCP": best})]).endswith(ending)


def test_a_verdict_names_the_peer_that_failed():
    result = small({"Trunkline": 1000, "mcp-hub": 100}, supergateway="HTTP 413")
    for table in (paths_table([result]), targets_table({"small": result})):
        assert "| met (supergateway failed) |" in table


@pytest.mark.parametrize(
    ("ours", "ending"), [(0.42, "+20 ms | ≤ +25 ms | met |"), (0.43, "+30 ms | ≤ +25 ms | **missed** |")]
)
def test_a_start_is_judged_by_how_much_longer_it_takes_than_the_release(ours, ending):
    figures = {"Trunkline": Figures(ours), "Trunkline 0.1.0": Figures(0.4)}
    assert targets_table({"start-stdio": Result("start-stdio", "", 1, figures)}).endswith(ending)
