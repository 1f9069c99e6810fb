"""Commands that messages tell people to run."""

import shlex
import sys

from trunkline.config.clients.records import installed_clients


def command_line(*words: str, config: str | None) -> str:
    """Return a command that can be pasted into a shell."""
    line = ["trunkline", *words, *(["--config", config] if config else [])]
    if sys.platform == "win32":
        from trunkline.config.launch.batch_files import quoted

        return " ".join(map(quoted, line))
    return shlex.join(line)


def installed_hint(config: str | None) -> str | None:
    """Without `--config`, people take the servers that a command shows for those of their client."""
    if config or not (clients := installed_clients()):
        return None
    return f"For an installed client's servers, add --config {' or '.join(clients)}"
