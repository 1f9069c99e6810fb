import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.gateway import TRUNKLINE
from tests.support.programs import ROOT, need
from tests.team.crew import Team
from trunkline.access.keys import read_keys


def test_systemd_accepts_every_line_of_the_unit(tmp_path):
    unit = (ROOT / "deploy" / "trunkline@.service").read_text()
    installed = unit.replace("/opt/trunkline/bin", str(Path(sys.executable).parent))
    (tmp_path / "trunkline@.service").write_text(installed)

    command = [need("systemd-analyze"), "verify", str(tmp_path / "trunkline@8001.service")]
    verdict = subprocess.run(command, capture_output=True, text=True)

    # An unknown key is only a warning, and other units of the machine may have warnings of their own.
    assert verdict.returncode == 0
    assert "trunkline@" not in verdict.stderr


def test_keys_can_be_changed_inside_the_units_walls(tmp_path):
    """Stands in for systemd: the same read-only tree, with the unit's exceptions."""
    (folder := tmp_path / "etc" / "trunkline").mkdir(parents=True)
    team = Team(folder)
    team.key("bob")
    unit = (ROOT / "deploy" / "trunkline@.service").read_text()
    writable = " ".join(re.findall(r"^ReadWritePaths=(.*)", unit, re.M))
    script = """mount --bind -o ro "$0/etc" "$0/etc"
        for path in $1; do mount --bind "$0$path" "$0$path"; mount -o remount,bind,rw "$0$path"; done
        shift; "$@" add ada --role dev && "$@" revoke bob"""

    def change_keys(paths):
        command = [need("unshare"), "-rm", "sh", "-ec", script, tmp_path, paths]
        return subprocess.run([*command, *TRUNKLINE, "key"], env=environment, capture_output=True, text=True)

    environment = os.environ | {"TRUNKLINE_CONFIG": str(team.path)}
    assert "ReadWritePaths=" in change_keys("").stderr
    assert change_keys(writable).returncode == 0
    assert [key.user for key in read_keys(team.keys_path)] == ["ada"]
