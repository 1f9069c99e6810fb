"""Commands that messages tell people to run."""

import shlex


def command_line(*words: str, config: str | None) -> str:
    """Return a command that can be pasted into a shell."""
    return shlex.join(["trunkline", *words, *(["--config", config] if config else [])])
