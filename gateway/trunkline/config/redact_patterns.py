"""The patterns of `redact`: which a server has, their check, and their compiled form."""

from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from trunkline.config.errors import ConfigError
from trunkline.config.models import Config, ServerConfig


def with_redaction(server: ServerConfig, config: Config) -> ServerConfig:
    """Join the top-level `redact` and a server's own. The result is all of its patterns, or False."""
    chosen = next((each for each in (server.redact, config.redact) if each is not None), config.authenticates)
    if chosen is False:
        return replace(server, redact=False)
    lists = [each for each in (config.redact, server.redact) if isinstance(each, tuple)]
    return replace(server, redact=tuple(dict.fromkeys(pattern for each in lists for pattern in each)))


def check_patterns(where: str, patterns: bool | tuple[str, ...] | None) -> None:
    if not isinstance(patterns, tuple) or not patterns:
        return
    import re2

    for pattern in patterns:
        try:
            is_empty = compile_pattern(pattern).search(b"")
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")
            raise ConfigError(
                f"{where}: {pattern!r} is no pattern ({cause}). Write it in RE2's syntax, which takes linear "
                "time and so has no look-around or back-reference."
            ) from None
        if is_empty:
            raise ConfigError(f"{where}: {pattern!r} matches the empty text. Write + in place of *.")


@lru_cache(maxsize=512)
def compile_pattern(pattern: str) -> Any:
    """Return an RE2 expression over UTF-8, in which `^` and `$` hold at each line."""
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    return re2.compile(f"(?m){pattern}".encode(), options)
