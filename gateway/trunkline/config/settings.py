"""The top-level keys: everything in a config but its servers."""

import os
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trunkline.config import models
from trunkline.config.clients.formats import TRUNKLINE
from trunkline.config.clients.source import Source
from trunkline.config.conversion import convert, keys_of
from trunkline.config.documents import Document, members
from trunkline.config.errors import ConfigError
from trunkline.config.rates import check_rate
from trunkline.config.redact_patterns import check_patterns
from trunkline.config.typos import RESTRICTING, is_remark, refuse_restrictions, unenforced_key, unknown_keys
from trunkline.config.variables import look_up, references, substitute

CONFIG_VERSION = 1
SETTING_KEYS = keys_of(models.Config) - {
    "path",
    "toolset",
    "servers",
    "notes",
    "watched",
    "secretFiles",
    "asRead",
}
_SECTIONS: dict[str, type[models.Section]] = {
    "cache": models.CacheConfig,
    "auth": models.AuthConfig,
    "auth.jwt": models.JwtConfig,
    "auth.signIn": models.SignInConfig,
    "audit": models.AuditConfig,
    "tls": models.TlsConfig,
    "limits": models.Limits,
}
_NO_CLIENTS_KEYS = ("arguments", "confirm", "pin", "redact")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_PATHS = ("searchModel", "auth.keys", "audit.path", "tls.cert", "tls.key")


def read_settings(source: Source, notes: list[str]) -> models.Config:
    if not source.key:
        return models.Config()
    document = source.document
    if document.get("configVersion", CONFIG_VERSION) != CONFIG_VERSION:
        raise ConfigError(f"configVersion: this Trunkline reads version {CONFIG_VERSION}. Upgrade Trunkline.")
    known = {*SETTING_KEYS, "defaults", "configVersion", source.key[0], *source.client.rule_keys}
    unknown = unknown_keys("", document, known, (RESTRICTING & known) | ({"mcpServers"} - document.keys()))
    if misplaced := {"include", "exclude", "allow", "deny"}.intersection(unknown):
        raise ConfigError(
            f'{min(misplaced)}: has no effect at the top level. Move it to a server, "defaults" or a role.'
        )
    # A client's file holds that client's own settings too, such as the sandbox for its shell.
    ours = unknown if source.client is TRUNKLINE else [key for key in unknown if key in _NO_CLIENTS_KEYS]
    refuse_restrictions("", document, ours, "Remove it; docs/config.md lists the keys.")
    if unknown:
        notes.append(f"unknown keys are ignored: {', '.join(unknown)}")
    written = {key: value for key, value in document.items() if key in SETTING_KEYS and value is not None}
    if isinstance(written.get("audit"), str):
        written["audit"] = {"path": written["audit"]}
    settings: Document = {
        key: _resolve(key, value, source.path.parent, notes) for key, value in written.items()
    }
    # So that `"${REDIS_URL:-}"` can make a setting optional.
    settings = {key: value for key, value in settings.items() if value or key not in ("redis", "publicUrl")}
    for name, role in members(settings.get("roles")).items():
        _check_role(f"roles.{name}", role, notes)
    for name, toolset in members(settings.get("toolsets")).items():
        allowed = convert(f"toolsets.{name}.", toolset, models.ToolsetConfig).allow
        _note_unknown(f"toolsets.{name}", toolset, models.ToolsetConfig, notes)
        if not allowed:
            notes.append(f'toolsets.{name}: allows nothing. For all but its denials, add "allow": ["*"]')
    settings["secretFiles"] = list(_secret_files(written, source.path.parent))
    config = convert("", settings, models.Config)
    _check(config, notes)
    return config


def _secret_files(value: Any, folder: Path) -> Iterator[str]:
    if isinstance(value, str):
        named = (each.name for each in references(value) if each.kind == "file")
        yield from (str(folder / os.path.expanduser(name)) for name in named)
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _secret_files(member, folder)


def _resolve(key: str, value: Any, folder: Path, notes: list[str]) -> Any:
    """Return a value with its variables expanded and its paths absolute."""
    if isinstance(value, dict):
        if key in _SECTIONS:
            _note_unknown(key, value, _SECTIONS[key], notes)
        return {name: _resolve(f"{key}.{name}", item, folder, notes) for name, item in value.items()}
    if isinstance(value, list):
        return [_resolve(key, item, folder, notes) for item in value]
    if not isinstance(value, str):
        return value
    try:
        value = substitute(value, lambda reference: look_up(reference, str(folder)))
    except ConfigError as error:
        raise ConfigError(f"{key}: {error}") from None
    if key in _PATHS:
        if not value:
            raise ConfigError(f"{key}: is empty. Name a file.")
        if key == "searchModel" and _HUB_NAME.fullmatch(value) and not (folder / value).exists():
            return value
        return os.path.normpath(folder / os.path.expanduser(value))
    return value


def _note_unknown(where: str, written: Document, model: type[models.Section], notes: list[str]) -> None:
    known = keys_of(model)
    unknown = [key for key in unknown_keys(f"{where}.", written, known, known) if not is_remark(key)]
    if unknown and where == "cache":
        notes.append(f"cache: unknown keys are ignored: {', '.join(unknown)}")
        notes.append('cache: the tools to cache are named in a server\'s own "cache", not here')
    elif unknown:
        # No client writes these sections, and each of their keys bounds or guards something.
        raise unenforced_key(f"{where}.{unknown[0]}", known)


def _check_role(where: str, written: Any, notes: list[str]) -> None:
    role = convert(f"{where}.", written, models.RoleConfig)
    if misplaced := {"include", "exclude"}.intersection(written):
        raise ConfigError(f'{where}.{min(misplaced)}: has no effect in a role. Write "allow" or "deny".')
    _note_unknown(where, written, models.RoleConfig, notes)
    if role.arguments:
        from trunkline.config.argument_schemas import check_schemas

        check_schemas(f"{where}.arguments", role.arguments)
    check_rate(f"{where}.rate", role.rate)


def _check(config: models.Config, notes: list[str]) -> None:
    if "code" in config.discoveries and find_spec("pydantic_monty") is None:
        raise ConfigError('discovery: "code" needs an extra: pip install "trunkline[code]"')
    check_patterns("redact", config.redact)
    if isinstance(config.auth, models.AuthConfig):
        from trunkline.config.sign_in import check_auth

        check_auth(config, config.auth)
    if config.roles and not config.authenticates:
        notes.append('roles: have no effect without "auth", since every caller is then the same user')
    if config.authenticates and not config.roles:
        notes.append('auth: no "roles" are written, and what no role allows is denied')
    if config.redis and not config.redis.startswith(("redis://", "rediss://", "unix://")):
        raise ConfigError('redis: is not a Redis URL. Write it as in "redis://127.0.0.1:6379/0".')
    if config.public_url and not config.public_url.startswith(("http://", "https://")):
        raise ConfigError('publicUrl: is not a web address. Write it as in "https://mcp.example.com".')
