"""The official conformance suite, pointed at the gateway with the fixture server behind it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import ROOT, need, tools_path
from tests.support.scripted import LEGACY, MODERN

CONFIG = Path(__file__).with_name("config.json")
SCORED = {LEGACY: 30, MODERN: 37}


def run_suite(gateways, config, requirements, folder):
    """Return the suite's exit code, and the failed checks of each scored and each unscored scenario."""
    suite = need("conformance")
    # The config names `python`, which has to be the one that runs these tests.
    gateway = gateways.http(
        config, env={"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    )
    run = subprocess.run(
        [suite, "server", "--url", gateway.url, "--requirements", requirements, "-o", folder / "results"],
        env={**os.environ, "PATH": tools_path()},
        capture_output=True,
        text=True,
    )
    print(run.stdout[-6000:], run.stderr)
    failures = {}
    for path in folder.glob("results/*/checks.json"):
        scenario = re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT[\d-]+Z", path.parent.name)[1]
        checks = json.loads(path.read_text())
        failures[scenario] = [
            (one["id"], one.get("errorMessage")) for one in checks if one["status"] == "FAILURE"
        ]
    unscored = re.findall(r"^  . (\S+) \(", run.stdout.partition("Not scored for")[2], re.MULTILINE)
    unscored = {scenario: failures.pop(scenario) for scenario in unscored}
    assert len(failures) == SCORED[requirements]
    return run.returncode, failures, unscored


def failed(scenarios):
    return {scenario: checks for scenario, checks in scenarios.items() if checks}


def held_to(revision, **options):
    config = json.loads(CONFIG.read_text())
    config["mcpServers"]["fixture"]["args"].append(json.dumps({"revision": revision, **options}))
    return config


@pytest.fixture(autouse=True)
def from_the_root(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize(
    ("requirements", "fixture"), [(LEGACY, None), (MODERN, None), (LEGACY, LEGACY), (LEGACY, MODERN)]
)
def test_every_scenario_passes_scored_or_not(gateways, tmp_path, requirements, fixture):
    code, scored, unscored = run_suite(
        gateways, held_to(fixture) if fixture else CONFIG, requirements, tmp_path
    )

    assert failed(scored) == {}
    assert code == 0
    assert unscored
    assert failed(unscored) == {}


def test_a_legacy_server_passes_every_modern_scenario_that_a_bridge_can(gateways, tmp_path):
    # The suite leaves a question unanswered and goes on under another name. On stdio, where a question
    # names no call, the gateway would then rightly refuse to guess between the two clients.
    config = held_to(LEGACY, transport="http", port="${PORT}")
    config["mcpServers"]["fixture"]["url"] = "http://127.0.0.1:${PORT}/mcp"

    _, scored, unscored = run_suite(gateways, config, MODERN, tmp_path)

    # It expects the key "user_name", but a legacy server's question has no key to pass on.
    assert list(failed(scored)) == ["input-required-result-basic-elicitation"]
    [(_, reason)] = scored["input-required-result-basic-elicitation"]
    assert "user_name" in reason
    assert {scenario for scenario in failed(unscored) if not scenario.startswith("tasks-")} == set()
