"""Reads a dotenv file.

There is no standard, and the libraries each get something wrong in silence: they skip a line that they
cannot read, or turn the `\\t` of a quoted Windows path into a tab. Here a line is understood or is an
error, and the backslashes in a quoted value are escapes only if all of them make sense as such.
"""

import re
from pathlib import Path

from trunkline.config.errors import ConfigError
from trunkline.config.variables import read_text

_SKIPPED = re.compile(r"(?:\s++|#.*+)*+")
_NAME = re.compile(r"""(?:export[^\S\n]++)?('?)([^\s=#$'"]++)\1[^\S\n]*+(=?)""")
_PLAIN = re.compile(r"""(?![^\S\n]*+["']).*+""")
_COMMENT = re.compile(r"\s#")
_END = r"[^\S\n]*+(?:#.*+)?$"
_LINE_END = re.compile(_END, re.MULTILINE)
# How a Windows path begins: a drive, a share, a dot, the home folder or a variable.
_ROOT = r"(?:[A-Za-z]:|\\\\[\w.$?-]++|\.\.?|~|%\w++%)\\(?!\\)"
_WINDOWS_PATH = re.compile(rf"(?:^|[;=]){_ROOT}| {_ROOT}(?!n)")
# Its last backslash, as in "C:\tools\", escapes no quote.
_QUOTED_PATH = re.compile(rf"""[^\S\n]*+(["'])({_ROOT}[^"'\n]*+)\1{_END}""", re.MULTILINE)
_QUOTED = re.compile(rf"""[^\S\n]*+(["'])((?:\\[\s\S]|(?!\1)[^\\])*+)\1{_END}""", re.MULTILINE)
_ESCAPE = re.compile(r"\\(.)")
_ESCAPES = {
    "'": {"\\": "\\", "'": "'"},
    '"': {"\\": "\\", "'": "'", '"': '"', "n": "\n", "r": "\r", "t": "\t"},
}


def read_env_file(path: Path) -> dict[str, str]:
    """Raises `ConfigError`, whose text names the line but never quotes it, since it may hold a secret."""
    text, values, at = read_text(path, "envFile"), {}, 0

    def fault(problem: str) -> ConfigError:
        line = text.count("\n", 0, at) + 1
        return ConfigError(f"envFile: {path}, line {line}: {problem}")

    while (skipped := _SKIPPED.match(text, at)) and (at := skipped.end()) < len(text):
        name = _NAME.match(text, at)
        if name and not name[3] and (found := _LINE_END.match(text, name.end())):
            pass  # A bare name sets nothing.
        elif not (name and name[3]):
            raise fault("this sets no variable. Write NAME=value, or begin the line with #.")
        elif found := _PLAIN.match(text, name.end()):
            values[name[2]] = _COMMENT.split(found[0], 1)[0].strip()
        elif found := _QUOTED_PATH.match(text, name.end()):
            values[name[2]] = found[2]
        elif found := _QUOTED.match(text, name.end()):
            values[name[2]] = _unescape(found[2], found[1])
        else:
            raise fault("the value's quote is not closed, or text follows it. End the value with its quote.")
        at = found.end()
    return values


def _unescape(value: str, quote: str) -> str:
    escapes, used = _ESCAPES[quote], set(_ESCAPE.findall(value))
    is_literal = _WINDOWS_PATH.search(value) or any(map(str.isalnum, used - _ESCAPES['"'].keys()))
    if is_literal and not used & {quote, "\\"}:
        return value
    return _ESCAPE.sub(lambda escape: escapes.get(escape[1], escape[0]), value)
