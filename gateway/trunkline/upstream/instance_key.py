"""The name under which an instance's snapshot and cached results are kept."""

from trunkline.config.errors import ConfigError
from trunkline.config.launch.prepare import fingerprint
from trunkline.config.models import ServerConfig
from trunkline.core.caller import Caller, local_caller
from trunkline.protocol.errors import NotDelivered
from trunkline.protocol.wire import encode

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
