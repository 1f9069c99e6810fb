"""The last release as a contender, built from the git history into `.tools/release`."""

import subprocess
import sys
from dataclasses import replace

from .contenders import OURS, Contender
from .process import ROOT, TRUNKLINE
from .setup import Setup
from .stage import Stage

_COMMIT = "fb08ed0"
_FOLDER = ROOT / ".tools" / "release"
_PYTHON = _FOLDER / "bin" / "python"
PROGRAM = [str(_PYTHON), *TRUNKLINE[1:]]


def install_release() -> bool:
    """Return whether it is there. A shallow clone or a source archive does not hold its commit."""
    done, source = _FOLDER / f"installed-{_COMMIT}", _FOLDER / "source"
    if done.exists():
        return True
    try:
        archive = subprocess.run(
            ["git", "archive", _COMMIT], cwd=ROOT, capture_output=True, check=True
        ).stdout
    except (OSError, subprocess.CalledProcessError):
        print(f"Leaving out the last release: git has no commit {_COMMIT} here.", file=sys.stderr)
        return False
    print(f"Installing the last release in {_FOLDER}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", "--clear", _FOLDER], check=True)
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    pip = [_PYTHON, "-m", "pip", "install", "--quiet", "--constraint", source / "constraints.txt"]
    subprocess.run([*pip, f"{source}[redis]"], check=True)
    done.touch()
    return True


def _serve(stage: Stage) -> list[str]:
    return [*PROGRAM, *OURS.command(stage)[len(TRUNKLINE) :]]


def _had(setup: Setup) -> bool:
    """Tell whether a set-up asks for nothing that came later."""
    auth = setup.auth if setup.auth in ("keys", "jwt") else None
    return setup.front != "python" and setup == replace(setup.plain(), cache=setup.cache, auth=auth)


RELEASED = Contender("Trunkline 0.1.0", _serve, _had)
