import subprocess
import sys

import pytest

from tests.support.programs import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark's meters need Linux")
def test_the_benchmark_measures_the_gateway():
    rows = ["small", "list", "command-version"]
    command = [
        sys.executable,
        "-m",
        "benchmarks",
        "--no-peers",
        "--no-release",
        "--quick",
        "--seconds",
        "0.02",
        "--only",
    ]
    done = subprocess.run([*command, *rows], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("\n  Trunkline  ") == len(rows)
    assert "failed" not in done.stdout
