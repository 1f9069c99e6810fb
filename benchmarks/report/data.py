"""The data file: the latest figures of every row, from which the page is made."""

from pathlib import Path

from msgspec import json, to_builtins

from benchmarks.gateways.contenders import OURS, PLAIN
from benchmarks.rows.figures import Result


def has_failed(result: Result) -> bool:
    return bool(result.failures.keys() & {OURS.name, PLAIN.name})


def read_results(path: Path) -> dict[str, Result]:
    stored = json.decode(path.read_bytes(), type=list[Result]) if path.exists() else []
    return {result.name: result for result in stored}


def store_result(path: Path, result: Result, names: list[str]) -> dict[str, Result]:
    """Replace one row whole, so that its ratios are those of one run, and return the rows in `names`.

    A row in which Trunkline failed does not replace an earlier one.
    """
    results = read_results(path)
    if not has_failed(result) or result.name not in results:
        results[result.name] = result
    results = {name: results[name] for name in names if name in results}
    lines = b",\n".join(json.encode(_brief(to_builtins(each))) for each in results.values())
    replace_text(path, f"[\n{lines.decode()}\n]\n")
    return results


def _brief(value: object) -> object:
    """Leave out what was not measured, and digits that mean nothing."""
    if isinstance(value, dict):
        return {key: _brief(item) for key, item in value.items() if item is not None}
    return float(f"{value:.5g}") if isinstance(value, float) else value


def replace_text(path: Path, text: str) -> None:
    """Write a file so that an interruption leaves the old one."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
