"""Who a request is from, as far as that decides which instance of a server takes it."""

from collections.abc import Mapping

from msgspec import Struct

from trunkline.config.errors import ConfigError
from trunkline.config.launch import fingerprint
from trunkline.config.models import ServerConfig
from trunkline.protocol.errors import NotDelivered
from trunkline.protocol.wire import encode


class Caller(Struct, eq=False):
    # Empty without `auth`.
    user: str
    session: str | None
    # Only those that some server's settings name, with lower-case names.
    headers: Mapping[str, str]


NOBODY = Caller("", None, {})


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
