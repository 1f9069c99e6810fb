"""Which project a folder belongs to, as the clients see it."""

import os
from contextlib import suppress
from pathlib import Path


def folders_up_to_root(folder: Path) -> list[Path]:
    """Return a folder and those above it, as far as the top of its repository if it is in one."""
    folders = [folder, *folder.parents]
    root = next((each for each in folders if os.path.exists(each / ".git")), folders[-1])
    return folders[: folders.index(root) + 1]


def project_of(folder: Path) -> Path:
    """Return the top of a folder's repository, or of the one that it is a worktree of, or else itself."""
    root = folders_up_to_root(folder)[-1]
    if os.path.isfile(root / ".git"):
        with suppress(OSError, ValueError):
            link = Path(os.path.normpath(root / (root / ".git").read_text().removeprefix("gitdir:").strip()))
            if link.parts[-3:-1] == (".git", "worktrees"):
                return link.parents[2]
    return root if os.path.exists(root / ".git") else folder


def is_current_project(folder: str) -> bool:
    return os.path.realpath(os.path.expanduser(folder)) == os.path.realpath(project_of(Path.cwd()))
