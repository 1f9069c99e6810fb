"""From a file to plain data: JSON, JSON with comments, or TOML."""

import json
import re
from pathlib import Path
from typing import Any

from trunkline.config.errors import ConfigError
from trunkline.config.typos import RESTRICTING
from trunkline.util.descriptors import shortage

Document = dict[str, Any]

# Claude Code keeps its history beside its servers, so a real file can run to many megabytes.
MAX_MEGABYTES = 64
# json5 takes five seconds a megabyte, and no file with comments comes near this.
MAX_LENIENT_KILOBYTES = 256

# Comments and the other kinds of string are matched only to be passed over.
_STRINGS = re.compile(
    rb"""\'{3}.*?\'{3}|"{3}.*?"{3}|/\*.*?(?:\*/|\Z)|(?://|\#)[^\n]*|'[^'\n]*'?|"((?:\\.|[^"\\\n])*+)"""
    rb'"?',
    re.DOTALL,
)
_DRIVE = re.compile(rb'[A-Za-z]:\\(?![\\/"]|n(?![a-z])|u[0-9a-fA-F]{4})')
# JSON has no such escape, and JSON5 would drop its backslash.
_NO_ESCAPE = re.compile(rb"(?:\\[bfnrtu\W]|[^\\])*+\\\w")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read((MAX_MEGABYTES << 20) + 1)
    except OSError as error:
        if cause := shortage(error):
            raise ConfigError(f"{path}: cannot be read: {cause}.") from None
        raise ConfigError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > MAX_MEGABYTES << 20:
        raise ConfigError(f"{path}: is over the limit of {MAX_MEGABYTES} MiB for a config. Check the path.")
    return data


def read_document(path: Path) -> Document:
    return parse(path, read_bytes(path))


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def parse(path: Path, data: bytes) -> Document:
    if not data.strip():
        raise ConfigError(f'{path}: is empty. The smallest config is {{"mcpServers": {{}}}}.')
    _refuse_lone_backslashes(path, data)
    try:
        document = _toml(data) if is_toml(path) else _json(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deeply to be a config. Check the path.") from None
    except ValueError as error:
        cause = str(error).replace("<string>:", "line ")
        syntax = "TOML" if is_toml(path) else "JSON"
        raise ConfigError(f"{path}: is not valid {syntax}: {cause}. Correct it there.") from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path}: must hold an object, such as {{"mcpServers": {{}}}}.')
    return document


def _refuse_lone_backslashes(path: Path, data: bytes) -> None:
    """A Windows path that was pasted into a string would come out with a tab, or without its backslashes."""
    # Only programs write larger files.
    if len(data) > MAX_LENIENT_KILOBYTES << 10 or b"\\" not in data:
        return
    for found in _STRINGS.finditer(data):
        if (text := found[1]) and (_DRIVE.match(text) or (not is_toml(path) and _NO_ESCAPE.match(text))):
            line = data.count(b"\n", 0, found.start()) + 1
            raise ConfigError(
                f"{path}: line {line} has a single backslash in a string, where it begins an escape."
                r' Write each one twice, as in "C:\\tools".'
            )


def dig(document: Any, *keys: str) -> Any:
    """Return the value under a chain of keys, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def texts(value: Any) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def members(value: Any) -> Document:
    return value if isinstance(value, dict) else {}


def _toml(data: bytes) -> Any:
    import tomllib

    return tomllib.loads(data.decode("utf-8-sig"))


def _json(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        if len(data) > MAX_LENIENT_KILOBYTES << 10:
            raise ValueError(f"{error}; comments are read only up to {MAX_LENIENT_KILOBYTES} KiB") from None
        import json5

        return json5.loads(data.decode("utf-8-sig"), object_pairs_hook=_object)


def _object(pairs: Any) -> Document:
    # The last of two equal keys wins, as it does in the clients, unless that would drop a restriction.
    result: Document = {}
    for key, value in pairs:
        earlier = result.get(key, value)
        # A role or a server that is written twice would lose the first one's rules.
        holds_one = isinstance(earlier, dict) and not RESTRICTING.isdisjoint(earlier)
        if earlier is not value and earlier != value and (key in RESTRICTING or holds_one):
            raise ValueError(f'"{key}" is written twice in one object, with different values')
        result[key] = value
    return result
