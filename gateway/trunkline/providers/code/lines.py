"""Finds the line at which a program ran out of time, which Monty does not tell.

Before each statement goes a line that notes the statement's number in a list. Monty keeps a session's
variables after a time limit, so the list can be read then. The program's own lines stay as they are, and
only their numbers have to be put right in a traceback.
"""

import io
import re
import tokenize
from collections.abc import Generator

# The program's global variable that holds the list.
REACHED = "__line_reached"
# Nothing may stand before a clause, and a definition or an import takes no time.
_UNMARKED = {"elif", "else", "except", "finally", "case", "def", "class", "@", "import", "from"}
_NO_STATEMENT = {tokenize.NL, tokenize.COMMENT, tokenize.ENDMARKER}
_PLACE = re.compile(r'^  File "<python-input-\d+>", line (\d+)', re.MULTILINE)
_MARK = re.compile(rf"^[ \t]*{REACHED}\[0\] = \d+\n", re.MULTILINE)
_LONGEST_QUOTE = 200


class MarkedCode:
    """A program's text, and the same with its statements marked once `mark` has run."""

    def __init__(self, code: str) -> None:
        self._lines = io.StringIO(code, newline=None).readlines()
        self.text = code
        # For each line of `text`, its number in the program.
        self._numbers: list[int] = []

    def mark(self) -> Generator[None, None, None]:
        try:
            starts = yield from _statement_starts(self._lines)
        except (tokenize.TokenError, SyntaxError, ValueError):
            return
        marked = []
        for number, line in enumerate(self._lines, 1):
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

        return _MARK.sub("", _PLACE.sub(place, display))

    def traceback_at(self, number: object) -> str:
        """Return the beginning of a traceback for the line that was noted, or nothing if none was."""
        if type(number) is not int or not 0 < number <= len(self._lines):
            return ""
        quote = self._lines[number - 1].strip()[:_LONGEST_QUOTE]
        return f'Traceback (most recent call last):\n  File "program", line {number}\n    {quote}\n'


def _statement_starts(lines: list[str]) -> Generator[None, None, dict[int, int]]:
    """Return the indentation of each line that begins a statement to mark, by the line's number."""
    starts: dict[int, int] = {}
    # The first word of the statement that opened each block, and of the latest statement.
    blocks, first, is_start = [""], "", True
    for token in tokenize.generate_tokens(iter(lines).__next__):
        if token.type == tokenize.ERRORTOKEN:
            raise SyntaxError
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
                starts[token.start[0]] = token.start[1]
            first, is_start = token.string, False
        yield
    return starts
