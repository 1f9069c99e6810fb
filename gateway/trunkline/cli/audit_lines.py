"""Audit lines for the commands that do what an admin can also do in the console."""

import os
import sys
from pathlib import Path

from trunkline.cli.output import complain
from trunkline.config.errors import ConfigError
from trunkline.config.models import Config

_OWN_STREAMS = ("/dev/std", "/dev/fd/", "/proc/self/")


def record_action(config: Config, method: str, name: str) -> None:
    """The action has been taken by now, so a line that cannot be written is only pointed out."""
    if config.audit is None:
        return
    from trunkline.observe.audit import Audit
    from trunkline.observe.recent import CallDetails

    try:
        _require_shared_file(config.audit.path)
        audit = Audit(config.audit)
    except ConfigError as error:
        complain(f"this is done, but has no audit line. {error}")
        return
    audit.record("", method, name, None, "ok", 0, False, details=CallDetails(credential="cli"))
    audit.close()


def _require_shared_file(path: str) -> None:
    """Raise `ConfigError` unless the command can add to the very file that the gateway writes."""
    if path.startswith(_OWN_STREAMS) or (os.path.exists(path) and not os.path.isfile(path)):
        raise ConfigError(f"{path} is no plain file.")
    folder = Path(path).parent
    if sys.platform != "win32" and not os.path.exists(path) and os.path.isdir(folder):
        # Made through sudo, the file would shut the gateway out.
        if folder.stat().st_uid != os.geteuid():
            raise ConfigError(f"The gateway has not made {path} yet, and its folder is another account's.")
