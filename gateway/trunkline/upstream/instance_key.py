"""The name under which an instance's snapshot and cached results are kept, and when it changes."""

import os
from contextlib import suppress

from trunkline.config.errors import ConfigError
from trunkline.config.launch.expansion import Expansion
from trunkline.config.launch.prepare import fingerprint
from trunkline.config.models import ServerConfig
from trunkline.core.caller import Caller, local_caller
from trunkline.protocol.errors import NotDelivered
from trunkline.protocol.wire import encode
from trunkline.util.files import stamp_of

# The settings that say how a server is launched or reached. An edit of any other restarts nothing.
LAUNCH_KEYS = (
    *("transport", "command", "args", "env", "env_file", "cwd", "inherit_env", "url", "headers", "protocol"),
    *("bundled", "search_path", "folder", "workspace", "unsupported", "provided", "singleton", "sandbox"),
    *("oauth", "openapi", "base_url"),
)
# The owner of an instance that belongs to no user and no session.
NOBODY = local_caller()


def instance_key(config: ServerConfig, owner: Caller, *, ambient: bool = True) -> str:
    """Name an instance by its owner and expanded settings, the same in every run and on every replica."""
    try:
        settings = fingerprint(config, owner.user or None, owner.headers, ambient=ambient)
    except ConfigError as error:
        if owner is not NOBODY:
            raise NotDelivered(str(error)) from None
        # Starting will fail for the same reason, and report it.
        settings = "incomplete"
    return encode([config.name, owner.user, owner.session, settings]).decode()


class SecretFiles:
    """The files behind an instance's `${file:…}` and `envFile`, and whether they hold other values now."""

    def __init__(self, config: ServerConfig, owner: Caller) -> None:
        self._config, self._owner = config, owner
        self.paths = list(map(str, Expansion(config, owner.user or None, owner.headers, None).files))
        self._stamps = list(map(stamp_of, self.paths))
        self._settings = self._read() if self.paths else None

    def _read(self) -> str | None:
        # A file that is empty or missing is being written, and the old value may still be good.
        with suppress(ConfigError, OSError):
            if all(map(os.path.getsize, self.paths)):
                return fingerprint(self._config, self._owner.user or None, self._owner.headers, ambient=False)
        return None

    def are_renewed(self) -> bool:
        if (stamps := list(map(stamp_of, self.paths))) == self._stamps:
            return False
        self._stamps = stamps
        return self._read() not in (None, self._settings)
