"""Checks of a server's `oauth` key."""

from trunkline.config.errors import ConfigError
from trunkline.config.models import Config, ServerConfig
from trunkline.config.variables import names_caller, oauth_templates, references

_NEEDS_CLIENT = ("client-credentials", "on-behalf-of")


def check_oauth(where: str, server: ServerConfig, config: Config) -> None:
    oauth = server.oauth
    if oauth is None or server.disabled or not server.url:
        return
    where = f"{where}.oauth"
    if any(map(names_caller, oauth_templates(oauth))):
        raise ConfigError(f"{where}: a caller may not choose these. Remove ${{user}} and ${{header:…}}.")
    has_proof = bool(oauth.client_secret or oauth.private_key)
    if has_proof and not oauth.client_id:
        raise ConfigError(f'{where}: has a secret or key, but no "clientId". Add it.')
    if oauth.grant in _NEEDS_CLIENT and not has_proof:
        raise ConfigError(f'{where}: this grant needs "clientId", and "clientSecret" or "privateKey".')
    if oauth.grant == "jwt-bearer" and not oauth.assertion:
        raise ConfigError(f'{where}: this grant needs a JWT, as in "assertion": "${{file:/run/token}}".')
    if oauth.grant == "enterprise" and not (oauth.identity_provider or config.signs_in):
        raise ConfigError(f'{where}: this grant needs "auth.signIn", or an "identityProvider" of its own.')
    if oauth.exchanges_user_token and not (config.signs_in and server.scope != "shared"):
        raise ConfigError(
            f'{where}: this grant exchanges the token of the user who calls. It needs "auth.signIn" and '
            '"scope": "user", or else one fixed token as "assertion".'
        )
    names_header = any(reference.kind == "header" for reference in references(server.url))
    if config.authenticates and server.acts_as_user and names_header:
        raise ConfigError(f"{where}: an account belongs to one URL. Remove ${{header:…}} from the url.")
