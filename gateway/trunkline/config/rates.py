"""A role's or a server's `rate`."""

import re

from trunkline.config.errors import ConfigError

_SECONDS = {"second": 1, "sec": 1, "s": 1, "minute": 60, "min": 60, "m": 60, "hour": 3600, "h": 3600}
_SECONDS |= {"day": 86400, "d": 86400}
_RATE = re.compile(rf"(\d{{1,12}})\s*(?:/|per)\s*(\d{{1,6}})?\s*({'|'.join(_SECONDS)})(?:(?<=[a-z]{{3}})s)?")


def parse_rate(text: str) -> tuple[int, float]:
    """Return how many calls a rate such as `600/minute` or `5 per 10 seconds` allows, in how many seconds."""
    found = _RATE.fullmatch(text.strip().lower())
    if found and (count := int(found[1])) and (periods := int(found[2] or 1)):
        return count, float(periods * _SECONDS[found[3]])
    raise ConfigError(
        f'{text!r} is not a rate. Write calls per second, minute, hour or day, as in "600/minute".'
    )


def check_rate(where: str, text: str | None) -> None:
    try:
        if text is not None:
            parse_rate(text)
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
