"""Rewrites a program for two things that Monty lacks, and puts its tracebacks right again.

Monty does not tell at which line a program ran out of time. So before each statement goes a line that notes
the statement's number in a list. A session keeps its variables after a time limit, so the list can be read.

And its `asyncio.gather` has no `return_exceptions`, which models are fond of. Where a program uses that, a
function of ours takes its place, under a name of the same length, so that a traceback's columns hold.
"""

import io
import re
import tokenize
from collections.abc import Generator

# The program's global variable that holds the list.
REACHED = "__line_reached"
_GATHER, _OUR_GATHER = "asyncio.gather", "asyncio_gather"
_PRELUDE = f"""\
import asyncio as __asyncio
async def __settled(work):
    try:
        return await work
    except Exception as error:
        return error
def {_OUR_GATHER}(*works, return_exceptions=False):
    return __asyncio.gather(*[__settled(work) if return_exceptions else work for work in works])
"""
_IN_PRELUDE = re.compile(rf"^  File .*, in {_OUR_GATHER}\n(    .*\n)*", re.MULTILINE)
# Nothing may stand before a clause, and a definition or an import takes no time.
_UNMARKED = {"elif", "else", "except", "finally", "case", "def", "class", "@", "import", "from"}
_NO_STATEMENT = {tokenize.NL, tokenize.COMMENT, tokenize.ENDMARKER}
_PLACE = re.compile(r'^  File "<python-input-\d+>", line (\d+)', re.MULTILINE)
_MARK = re.compile(rf"^[ \t]*{REACHED}\[0\] = \d+\n", re.MULTILINE)
_LONGEST_QUOTE = 200


class MarkedCode:
    """A program's text, which is as it was written until `mark` has run."""

    def __init__(self, code: str) -> None:
        self._lines = io.StringIO(code, newline=None).readlines()
        self.text = code
        # For each line of `text`, its number in the program.
        self._numbers: list[int] = []

    def mark(self) -> Generator[None, None, None]:
        try:
            starts, gathers = yield from _scan(self._lines)
        except (tokenize.TokenError, SyntaxError, ValueError):
            return
        lines, marked = list(self._lines), []
        if gathers and "return_exceptions" in self.text:
            marked = _PRELUDE.splitlines(keepends=True)
            self._numbers = [1] * len(marked)
            for number, column in gathers:
                line = lines[number - 1]
                lines[number - 1] = line[:column] + _OUR_GATHER + line[column + len(_GATHER) :]
                yield
        for number, line in enumerate(lines, 1):
            if number in starts:
                marked.append(f"{line[: starts[number]]}{REACHED}[0] = {number}\n")
                self._numbers.append(number)
            marked.append(line)
            self._numbers.append(number)
            yield
        self.text = "".join(marked)

    def traceback(self, display: str) -> str:
        """Return Monty's traceback of `text` as one of the program."""

        def place(found: re.Match[str]) -> str:
            number = int(found[1])
            if self._numbers:
                number = self._numbers[min(number, len(self._numbers)) - 1]
            return f'  File "program", line {number}'

        display = _IN_PRELUDE.sub("", _MARK.sub("", display))
        return _PLACE.sub(place, display).replace(_OUR_GATHER, _GATHER)

    def traceback_at(self, number: object) -> str:
        """Return the beginning of a traceback for the line that was noted, or nothing if none was."""
        if type(number) is not int or not 0 < number <= len(self._lines):
            return ""
        quote = self._lines[number - 1].strip()[:_LONGEST_QUOTE]
        return f'Traceback (most recent call last):\n  File "program", line {number}\n    {quote}\n'


def _scan(lines: list[str]) -> Generator[None, None, tuple[dict[int, int], list[tuple[int, int]]]]:
    """Return the column of each statement to mark, by its line, and the line and column of each `gather`."""
    starts: dict[int, int] = {}
    gathers = []
    # The first word of the statement that opened each block, and of the latest statement.
    blocks, first, is_start = [""], "", True
    for token in tokenize.generate_tokens(iter(lines).__next__):
        if token.type == tokenize.ERRORTOKEN:
            raise SyntaxError
        number, column = token.start
        if token.string == "asyncio" and lines[number - 1].startswith(f"{_GATHER}(", column):
            gathers.append(token.start)
        if token.type == tokenize.INDENT:
            blocks.append(first)
        elif token.type == tokenize.DEDENT:
            blocks.pop()
        elif token.type == tokenize.NEWLINE:
            is_start = True
        elif is_start and token.type not in _NO_STATEMENT:
            # A docstring has to stay first, and Monty allows few kinds of statement in a class.
            is_plain = token.type != tokenize.STRING and token.string not in _UNMARKED
            if is_plain and first != "@" and blocks[-1] != "class":
                starts[number] = column
            first, is_start = token.string, False
        yield
    return starts, gathers
