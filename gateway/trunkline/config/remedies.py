"""Commands that messages tell people to run."""

import shlex
import sys


def command_line(*words: str, config: str | None) -> str:
    """Return a command that can be pasted into a shell."""
    line = ["trunkline", *words, *(["--config", config] if config else [])]
    if sys.platform == "win32":
        from trunkline.config.launch.batch_files import quoted

        return " ".join(map(quoted, line))
    return shlex.join(line)
