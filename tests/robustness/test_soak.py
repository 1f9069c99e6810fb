import subprocess
import sys

import pytest

from tests.support.programs import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="the soak's meters need Linux")
def test_a_short_soak_passes():
    command = [sys.executable, "-m", "benchmarks.soak", "--calls", "10000", "--sessions", "300"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "10,000 checked calls" in done.stdout and "0 processes left" in done.stdout
