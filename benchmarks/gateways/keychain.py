"""A keychain of the stage's own, so that the benchmark never touches the user's."""

import subprocess

from tests.support.keychain import BUS, UNLOCK

from .process import environment
from .stage import Stage


def start_keychain(stage: Stage) -> None:
    words = ["dbus-run-session", "--", "sh", "-c", UNLOCK, "gnome-keyring-daemon"]
    env = environment(stage.home) | {"XDG_RUNTIME_DIR": str(stage.home)}
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    session = stage.enter_context(subprocess.Popen(words, env=env, text=True, **streams))
    stage.variables[BUS] = session.stdout.readline().strip()
