"""Search and code mode on Windows."""

from importlib.metadata import files

import pytest

from benchmarks.search.model import MODEL
from tests.search.replies import by_meaning
from tests.search.test_code_mode import test_only_what_a_program_prints_and_its_last_value_go_back
from tests.support.clients import connect
from tests.support.programs import missing
from tests.support.scripted import entry

__all__ = ["test_only_what_a_program_prints_and_its_last_value_go_back"]
pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def monty(monkeypatch):
    """Under Wine the packages are in a plain folder, where Monty does not look for its program."""
    program = next(path for path in files("pydantic-monty-runtime") if path.stem == "monty")
    monkeypatch.setenv("MONTY_BIN", str(program.locate()))


async def test_search_by_meaning_answers_on_stdio(gateways):
    if not MODEL.exists():
        missing("the sentence model")
    settings = {"discovery": "search", "searchModel": str(MODEL), "mcpServers": {"a": entry()}}
    async with connect(gateways.stdio(settings)) as client:
        assert "a__sleep" in await by_meaning(client, "nap")
