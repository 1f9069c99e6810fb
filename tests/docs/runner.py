"""Follows a guide in docs/ as its reader would, by running its code blocks.

    with Guide("python.md", tmp_path, replace={"8000": str(free_port())}) as guide:
        guide.follow("Embed the gateway")    # one section, so that a test can act in between
        guide.follow()                       # all that is left

The words after a block's opening fence say what happens to it. A rendered page does not show them.

    sh                  Run by bash, which stops at the first failure. Variables and `cd` carry over.
    sh fails            Its last command has to fail.
    sh background       Runs until the guide ends. The `text` block after it is waited for.
    text                What the block before it printed: each line, in order. `…` stands for anything.
    LANGUAGE file=NAME  Saved as that file.
    LANGUAGE skip       Left out.

Any other block fails the test, and so does one that was never reached.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.gateway import DEADLINE
from tests.support.polling import wait_until
from tests.support.programs import ROOT, need, tools_path


@dataclass
class Block:
    """A fenced code block, under the nearest heading."""

    heading: str
    line: int
    words: list[str]
    text: str


def blocks_of(page):
    tokens, heading = MarkdownIt().parse(page), ""
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[index + 1].content
        elif token.type == "fence" and "skip" not in token.info.split():
            yield Block(heading, token.map[0] + 1, token.info.split(), token.content)


def shows(output, expected):
    """Whether the output has each expected line, in order, whatever its spacing."""
    output, position = " ".join(output.split()), 0
    for part in re.split("[\n…]", expected):
        part = " ".join(part.split())
        position = output.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True


class Guide:
    """One reader's way through a page, in `folder`. `replace` swaps text, such as a port, in every block."""

    def __init__(self, page, folder, *, env=None, replace=None):
        self.page = ROOT / "docs" / page
        self.folder = folder / "reader"
        self.folder.mkdir(exist_ok=True)
        self._records = folder / "guide"
        self._records.mkdir()
        self._variables = self._records / "variables.sh"
        self._variables.touch()
        path = os.pathsep.join([str(Path(sys.executable).parent), tools_path()])
        self._env = os.environ | {"PATH": path, "NO_COLOR": "1"} | (env or {})
        text = self.page.read_text(encoding="utf-8")
        for old, new in (replace or {}).items():
            assert old in text, f"{page} no longer has {old!r}"
            text = text.replace(old, new)
        self._left = list(blocks_of(text))
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for process, _ in self._started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.wait(DEADLINE)
        assert failure or not self._left, f"{self.page.name}:{self._left[0].line} was never run"

    @property
    def output(self):
        """What the last command block has printed."""
        return self._started[-1][1].read_text(encoding="utf-8")

    def follow(self, heading=None):
        """Run the blocks under a heading, or all that are left."""
        chosen = [block for block in self._left if heading in (None, block.heading)]
        assert chosen, f"{self.page.name} has no blocks left under {heading!r}"
        for block in chosen:
            self._left.remove(block)
            self._take(block)

    def run(self, commands, *words):
        """Run commands in the reader's shell, as a block with these words, and return what they printed."""
        log = self._records / f"{len(self._started)}.log"
        script = f'. "$0"; cd "${{READER_AT:-.}}"; set -ae -o pipefail\n{commands}'
        if "background" not in words:
            script = f"trap 'READER_AT=$PWD; export -p > \"$0\"' EXIT; {script}"
        with log.open("w") as output:
            process = subprocess.Popen(
                [need("bash"), "-c", script, self._variables],
                cwd=self.folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._started.append((process, log))
        if "background" not in words:
            failed = process.wait(3 * DEADLINE) != 0
            assert failed == ("fails" in words), (
                f"{commands}\nended with {process.returncode}:\n{self.output}"
            )
        return self.output

    def wait_for(self, text):
        """Wait until a command that is still running has printed this."""
        logs = [log for process, log in self._started if process.poll() is None]
        wait_until(lambda: any(text in log.read_text(encoding="utf-8") for log in logs), DEADLINE)

    def _take(self, block):
        where = f"{self.page.name}:{block.line}"
        match block.words:
            case [_, word] if word.startswith("file="):
                path = self.folder / word.removeprefix("file=")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(block.text, encoding="utf-8")
            case ["sh"] | ["sh", "fails" | "background"]:
                self.run(block.text, *block.words)
            case ["text"]:
                process = self._started[-1][0]
                # The assertion below tells more.
                with suppress(AssertionError):
                    wait_until(lambda: process.poll() is not None or shows(self.output, block.text), DEADLINE)
                assert shows(self.output, block.text), (
                    f"{where} shows\n{block.text}\nbut it was\n{self.output}"
                )
            case _:
                raise AssertionError(f"{where}: say what to do with this block; see tests/docs/runner.py")
