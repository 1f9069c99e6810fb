"""Checks of `auth` that keep strangers out."""

import json
from typing import Any
from urllib.parse import urlsplit

from trunkline.config.errors import ConfigError
from trunkline.config.models import AuthConfig, Config, SignInConfig
from trunkline.util.network import is_protected

# Providers at which anyone can make an account, each with a `require` that would suit it.
_OPEN_PROVIDERS = {
    "accounts.google.com": '{"hd": "example.com"}',
    "gitlab.com": '{"groups": "example"}',
    **dict.fromkeys(
        [
            "appleid.apple.com",
            "codeberg.org",
            "discord.com",
            "huggingface.co",
            "id.twitch.tv",
            "login.live.com",
            "login.salesforce.com",
            "orcid.org",
            "slack.com",
            "www.facebook.com",
            "www.linkedin.com",
        ],
        '{"sub": ["ID", "ID"]}',
    ),
}
# Entra's tenants for all organizations and for personal accounts.
_SHARED_TENANTS = {"common", "organizations", "consumers", "9188040d-6c67-4c5b-b112-36a304b66dad"}
# Any stranger has these, or can choose them.
_COMMON_CLAIMS = {"aud", "azp", "email_verified", "family_name", "given_name", "iss", "locale", "name"}
_GITHUB_CLAIMS = ("org", "team", "login", "id")


def allowed_values(written: Any) -> list[str]:
    """Return one value or a list of them as text, so that 7 and "7" are the same."""
    values = written if isinstance(written, (list, tuple)) else [written]
    return [value if isinstance(value, str) else json.dumps(value) for value in values]


def check_auth(config: Config, auth: AuthConfig) -> None:
    if not (auth.keys or auth.jwt or auth.sign_in):
        raise ConfigError(
            'auth: names no way to sign in. Add "keys", "signIn" or "jwt", or write "auth": "none".'
        )
    urls = {
        "auth.jwt.jwksUrl": auth.jwt and auth.jwt.jwks_url,
        "auth.signIn.issuer": auth.sign_in and auth.sign_in.issuer,
        "publicUrl": auth.sign_in and config.public_url,
    }
    for key, url in urls.items():
        if url and not is_protected(url) and not (auth.allow_http and url.startswith("http://")):
            raise ConfigError(
                f"{key}: is not an HTTPS address, so anyone on the way could sign in as anyone. "
                'Use https://, or set "allowHttp": true in "auth" if you trust that network.'
            )
    if auth.sign_in:
        _check_sign_in(auth.sign_in)
        if unknown := [role for role in auth.sign_in.default_roles if role not in config.roles]:
            raise ConfigError(
                f'auth.signIn.defaultRoles: there is no role {unknown[0]!r}. Add it to "roles".'
            )


def _check_sign_in(config: SignInConfig) -> None:
    if not config.client_id:
        raise ConfigError("auth.signIn.clientId: is empty. Write the id that the provider gave the gateway.")
    if empty := [name for name, value in config.require.items() if not all(allowed_values(value) or [""])]:
        raise ConfigError(f"auth.signIn.require.{empty[0]}: is empty. Write the value that users must have.")
    if config.provider == "github":
        _check_github(config)
        return
    if not config.issuer:
        raise ConfigError('auth.signIn: names no provider. Add its "issuer", or "provider": "github".')
    issuer = urlsplit(config.issuer.lower())
    host = (issuer.hostname or "").rstrip(".")
    if host == "github.com":
        raise ConfigError('auth.signIn.issuer: GitHub is no OpenID provider. Write "provider": "github".')
    if host.startswith(("login.microsoft", "sts.windows.")) and _SHARED_TENANTS & {*issuer.path.split("/")}:
        raise ConfigError(
            "auth.signIn.issuer: is open to every Microsoft account. Pin your tenant, as in "
            '"https://login.microsoftonline.com/TENANT-ID/v2.0".'
        )
    if host in _OPEN_PROVIDERS and not config.require.keys() - _COMMON_CLAIMS:
        raise ConfigError(_open_to_all(host, _OPEN_PROVIDERS[host]))


def _check_github(config: SignInConfig) -> None:
    if unknown := [name for name in config.require if name not in _GITHUB_CLAIMS]:
        raise ConfigError(
            f"auth.signIn.require.{unknown[0]}: GitHub has no such claim. "
            f"Write one of: {', '.join(_GITHUB_CLAIMS)}."
        )
    if not config.require or ("team" in config.require and "org" not in config.require):
        raise ConfigError(_open_to_all("GitHub", '{"org": "example"}'))


def _open_to_all(provider: str, example: str) -> str:
    return (
        f"auth.signIn: anyone can make an account at {provider}. "
        f'Say who may sign in, as in "require": {example}.'
    )
