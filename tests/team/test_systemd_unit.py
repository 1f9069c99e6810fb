import subprocess
import sys
from pathlib import Path

from tests.support.programs import ROOT, need


def test_systemd_accepts_every_line_of_the_unit(tmp_path):
    unit = (ROOT / "deploy" / "trunkline@.service").read_text()
    installed = unit.replace("/opt/trunkline/bin", str(Path(sys.executable).parent))
    (tmp_path / "trunkline@.service").write_text(installed)

    command = [need("systemd-analyze"), "verify", str(tmp_path / "trunkline@8001.service")]
    verdict = subprocess.run(command, capture_output=True, text=True)

    # An unknown key is only a warning, and other units of the machine may have warnings of their own.
    assert verdict.returncode == 0
    assert "trunkline@" not in verdict.stderr
