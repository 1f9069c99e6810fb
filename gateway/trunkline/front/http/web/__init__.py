"""The paths that browsers and OAuth clients reach without a credential. Loaded at the first such request."""

from trunkline.config.models import AuthConfig, Config

SERVER_METADATA_PATH = "/.well-known/oauth-authorization-server"
CALLBACK_PATH = "/oauth/callback"
# How the paths begin that need `auth`, and those that need `auth.signIn`.
_BROWSER_PATHS = ("/signin", "/signout", "/connect/", "/oauth/")
_SIGN_IN_PATHS = (SERVER_METADATA_PATH, CALLBACK_PATH, "/authorize", "/register", "/revoke", "/token")


def is_web_path(path: str, config: Config) -> bool:
    return isinstance(config.auth, AuthConfig) and (
        path.startswith(_BROWSER_PATHS)
        or (config.auth.sign_in is not None and path.startswith(_SIGN_IN_PATHS))
    )
