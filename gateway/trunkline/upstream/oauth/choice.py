"""Which tokens an instance sends, unless they are those of a user's connected account."""

from urllib.parse import urlsplit

from trunkline.config.errors import ConfigError
from trunkline.config.launch.prepare import Launch, prepare
from trunkline.config.models import ServerConfig
from trunkline.core.caller import Caller
from trunkline.upstream.oauth.login import Login
from trunkline.upstream.oauth.source import TokenSource
from trunkline.upstream.runtime import Runtime


def has_own_credential(launch: Launch) -> bool:
    return "authorization" in map(str.lower, launch.headers) or bool(urlsplit(launch.url or "").username)


def tokens_for(server: ServerConfig, runtime: Runtime, owner: Caller) -> TokenSource | None:
    is_login = server.oauth is None or server.oauth.grant == "code"
    # A login is one person's, so it must not serve a whole team unless the operator said so.
    if server.command or not server.url or (is_login and runtime.has_users and server.scope != "shared"):
        return None
    try:
        launch = prepare(server) if is_login else prepare(server, owner.user or None, owner.headers)
        if not launch.url or has_own_credential(launch):
            return None
    except (ConfigError, ValueError):
        # Starting the server will report it.
        return None
    if is_login or launch.oauth is None:
        # A team's users are told the command, but not the operator's paths.
        return Login(
            server.name, launch.url, None if runtime.has_users else runtime.config.path, launch.oauth
        )
    from trunkline.upstream.oauth.direct_grant import DirectGrant

    return DirectGrant(server.name, launch.url, launch.oauth, runtime, owner.user)
