"""Gets arguments through a Windows batch file, such as `npx.cmd`, as they were written.

Windows runs a batch file by handing the whole command line to cmd.exe, which acts on `& | < > ^ %` in it.
Quotes stop all of these but `%`, as long as the file passes its arguments on with their quotes. Nothing gets
a line break through. Most batch files that start servers are shims that only name another program, so when
an argument cannot pass, that program is started directly. If there is no telling which, it is refused.
"""

import ntpath
import os
import re
from collections.abc import Mapping, Sequence

from trunkline.config.errors import ConfigError

# cmd.exe takes 8,191 characters, and the file's own words are added to the arguments.
_LONGEST = 7500
_PLAIN = re.compile(r"[\w#$*+./:?@\\-]+", re.ASCII)
_PARAMETER = re.compile(r"%(~[a-z]*)?[*1-9]", re.I)
_SAYS_NOTHING = re.compile(r"$|::|rem\b|echo off$|(set|end)local$|exit /b( %errorlevel%)?$", re.I)
_WORD = r'"[^"%!]*"|[^\s"%!&|<>^()]+'
# The lines that npm and Corepack write. A shim with any other line does work that cannot be skipped.
_NODE_SHIM_PREPARES = re.compile(
    r'goto start|:\w+|call :find_dp0|if (not )?exist "[^"]+" \(|\)( else \()?'
    r"""|for /f "delims=" %%F in \('call "%NODE_EXE%" [^']+'\) do \("""
    r'|set "?(dp0=%~dp0|PATHEXT=.*|NP[MX]_\w+_JS=.*|(_prog|NODE_EXE)=(%~?dp0%?\\)?node(\.exe)?")',
    re.I,
)
_NODE_SHIM_RUNS = re.compile(
    r"(?:endLocal & goto #_undefined_# 2>NUL \|\| title %COMSPEC% & )?"
    r'(?:"%_prog%"|"%NODE_EXE%"|"%~dp0\\?node\.exe"|node) +'
    r'"(?:%(NP[MX])_CLI_JS%|%(?:~dp0|dp0%)\\?([^"%]+))" +%\*',
    re.I,
)
_SHELL_OPERATOR = re.compile(r"&&?|\|\|?|<|>>?|>nul|[12]>.*", re.I)
_SHELL_KEYWORDS = ("call", "start", "if", "for")


def is_batch_file(program: str) -> bool:
    return program.lower().endswith((".cmd", ".bat"))


def wrapped_command(program: str, args: Sequence[str]) -> Sequence[str] | None:
    """Return the words after `cmd /c` if they are one command, and not a script that needs the shell."""
    if ntpath.basename(program).lower() != "cmd.exe":
        return None
    words = list(args)
    while words and words[0].lower() in ("/d", "/s", "/q"):
        del words[0]
    if len(words) < 2 or words.pop(0).lower() not in ("/c", "/k"):
        return None
    is_script = (
        words[0].lower() in _SHELL_KEYWORDS
        or (re.search(r'[\s"%&|<>^]', words[0]) and not os.path.isfile(words[0]))
        or any(map(_SHELL_OPERATOR.fullmatch, words))
    )
    return None if is_script else words


def check_no_variables(args: Sequence[str], env: Mapping[str, str], first: int) -> None:
    """After `cmd /c`, `%NAME%` may be meant as a variable or as text, and a wrong guess would go unseen."""
    for number, arg in enumerate(args, first):
        for name in re.findall(r"(?=%([^%]+)%)", arg):
            if name.upper() in env:
                raise ConfigError(
                    f"{_named(number)} holds %{name}% after `cmd /c`. For the variable, write ${{{name}}}. "
                    "For the text, leave out `cmd /c`, which Trunkline does not need."
                )


def way_through(file: str, args: Sequence[str], first: int) -> list[str]:
    """Return the command to put before `args`, which are numbered from `first`: the file, or what it runs."""
    try:
        # cmd.exe reads the file in the console's code page, so only ASCII is known to mean the same here.
        with open(file, encoding="ascii", errors="replace") as stream:
            lines = [line.strip().lstrip("@") for line in stream.read(2**16).splitlines()]
    except OSError as error:
        raise ConfigError(f"command: {file} cannot be read: {error.strerror}.") from None
    lines = [line for line in lines if not _SAYS_NOTHING.match(line)]
    folder = ntpath.dirname(file)
    target = _sole_command(lines, folder) or _node_script(lines, folder)
    flaw = _flaw(file, args, first, _unsafe_characters(lines))
    # npm's shims use their own folder's name without quotes.
    if target and (flaw or re.search("[&^]", folder)):
        return target
    if flaw is None:
        return [file]
    raise ConfigError(
        f"{flaw}, which cmd.exe cannot pass through {ntpath.basename(file)} unchanged. "
        'Make "command" the program that this file runs, or give the value in "env".'
    )


def cmd_arguments(file: str, args: Sequence[str]) -> str:
    """Return what follows `cmd.exe` on the command line that runs a batch file."""
    # No AutoRun commands, no expansion of `!NAME!`, and only the outermost quotes are taken off.
    line = " ".join([f'"{file}"', *map(quoted, args)])
    return f'/d /v:off /s /c "{line}"'


def quoted(word: str) -> str:
    """Quote a word for cmd.exe, and for the C runtime that splits the line after it."""
    if _PLAIN.fullmatch(word):
        return word
    # To cmd.exe `\"` would end the quotes. Backslashes are special only before a quote.
    return '"' + re.sub(r'(?<!\\)(\\++)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'


def _named(number: int) -> str:
    return f"args: argument {number}" if number > 0 else "command: a word of it"


def _flaw(file: str, args: Sequence[str], first: int, unsafe: str) -> str | None:
    if "%" in file:
        return "command: its path holds '%'"
    length = len(file)
    for number, arg in enumerate(args, first):
        if found := re.search(rf"[\x00-\x08\x0a-\x1f{re.escape(unsafe)}]", arg):
            return f"{_named(number)} holds {found[0]!r}"
        if (length := length + len(quoted(arg).encode("utf-16-le", "replace")) // 2 + 1) > _LONGEST:
            return f"{_named(number)} makes a line of over {_LONGEST:,} characters"
    return None


def _unsafe_characters(lines: list[str]) -> str:
    unsafe = "%"
    for line in lines:
        if "enabledelayedexpansion" in line.lower():
            unsafe += "!"
        for parameter in _PARAMETER.finditer(line):
            before = line[: parameter.start()]
            # `"%*"` turns the quotes inside out, and a bare `%~1` takes them off.
            if before.count('"') % 2 != bool(parameter[1]):
                unsafe += '&|<>^"'
            if re.search(r"\bcall\b", before, re.I):
                unsafe += "^"
    return unsafe


def _sole_command(lines: list[str], folder: str) -> list[str] | None:
    """The words of a file whose only line is `PROGRAM WORDS %*`."""
    # A file's name holds no asterisk, so one can stand for the folder meanwhile.
    if len(lines) != 1 or not lines[0].isascii() or lines[0].count("*") != 1:
        return None
    line = re.sub(r"%~dp0\\?", "*", lines[0], flags=re.I)
    if not re.fullmatch(rf"(?:(?:{_WORD})\s+)+%\*", line) or '\\"' in line:
        return None
    words = [word.strip('"').replace("*", ntpath.join(folder, "")) for word in re.findall(_WORD, line[:-2])]
    return None if words[0].lower() in _SHELL_KEYWORDS else words


def _node_script(lines: list[str], folder: str) -> list[str] | None:
    runs = [_NODE_SHIM_RUNS.fullmatch(line) for line in lines if not _NODE_SHIM_PREPARES.fullmatch(line)]
    if not (runs and runs[0] and all(runs)):
        return None
    npm, script = runs[0].groups()
    script = ntpath.join(folder, script or rf"node_modules\npm\bin\{npm.lower()}-cli.js")
    node = ntpath.join(folder, "node.exe")
    return [node if os.path.isfile(node) else "node", script] if os.path.isfile(script) else None
