"""From plain data to the models, with errors in the file's own terms."""

import re
from typing import Any, TypeVar

import msgspec

from trunkline.config.errors import ConfigError
from trunkline.config.models import Section

S = TypeVar("S", bound=Section)

_WORDS = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false"}
_WORDS |= {"array": "a list", "object": "an object"}

# Keys whose form a newcomer cannot guess from its type.
_EXAMPLES = {
    ("ServerConfig", "cache"): '"cache": {"search_*": 300}, with seconds for each tool',
    ("ServerConfig", "cacheResources"): '"cacheResources": {"*": 300}, with seconds for each URI',
    ("ServerConfig", "rate"): '"rate": "1000/day"',
    ("ServerConfig", "confirm"): '"confirm": ["delete_*"], or "confirm": "destructive"',
    ("ServerConfig", "pin"): '"pin": true, which holds for all of its tools',
    ("ServerConfig", "readOnly"): '"readOnly": ["get_*"], which marks those tools and hides none',
    ("RoleConfig", "rate"): '"rate": "600/minute"',
}


def keys_of(model: type[Section]) -> set[str]:
    return set(model.__struct_encode_fields__)


def convert(where: str, data: Any, model: type[S]) -> S:
    """Return `data` as a model. `where` is what comes before its keys in a message, such as `roles.dev.`."""
    try:
        # Not strict, since people put numbers in quotes.
        return msgspec.convert(data, model, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        cause = re.sub(r"`([\w |]+)`", lambda found: _in_words(found[1]), cause)
        key = (where + place.strip(".`").replace("[...]", ".*")).rstrip(".")
        raise ConfigError(f"{key}: {cause[0].lower()}{cause[1:]}. {_remedy(model, place)}") from None
    except UnicodeError:
        raise ConfigError(f"{where.rstrip('.')}: holds half of a \\u escape pair. Remove it.") from None


def _in_words(kinds: str) -> str:
    return " or ".join(_WORDS.get(kind, kind) for kind in kinds.split(" | ") if kind != "null") or "null"


def _remedy(model: type[Section], place: str) -> str:
    if example := _EXAMPLES.get((model.__name__, place.strip(".`[]"))):
        return f"Write it as in {example}."
    for field in msgspec.structs.fields(model):
        if f".{field.encode_name}`" == place and (
            choices := re.findall(r"(?<!class )'(\w+)'", str(field.type))
        ):
            return f"Write one of: {', '.join(choices)}."
    return "Correct the value; docs/config.md describes every key."
