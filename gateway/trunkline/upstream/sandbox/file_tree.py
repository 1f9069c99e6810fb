"""Turns "this folder, but for the protected things" into rules that can only allow.

A Landlock rule is tied to a file or folder itself, not to its name, and holds for all below it. So no folder
above a protected thing gets a rule. Such a folder is *split*: each of its other entries gets one instead.
What appears in a split folder later has no rule, which is why a protected file stays closed when it is
created or replaced. A folder that holds a link on the way to a protected thing is split too, or a server
could point the link elsewhere. The right to list is inherited like any other, so a split folder has it only
if no protected folder lies below.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase, translate

from trunkline.upstream.sandbox.protected import Protected

_MOST_LINKS = 40


class FileTree:
    """The file system as it is now, with the protected things marked. Its methods take real paths."""

    def __init__(self, protected: Iterable[Protected]) -> None:
        self._marks: dict[str, list[Protected]] = defaultdict(list)
        # For each split folder, the split folders in it.
        self._split: dict[str, set[str]] = {}
        self._unlisted: set[str] = set()
        # A rule on another name of one of these would hold for it as well.
        self._identities: set[tuple[int, int]] = set()
        by_folder = defaultdict(list)
        for each in protected:
            by_folder[each.folder].append(each)
        for folder, marks in by_folder.items():
            real = self._resolve(folder)
            self._mark(real, marks)
            self._follow(real, marks)
        for folder in self._split:
            self._remember(folder)

    def protectors(self, path: str) -> Iterator[Protected]:
        """Yield what protects a path, or a folder above it."""
        for level in _upwards(path):
            folder, name = os.path.split(level)
            for mark in self._marks.get(folder, ()):
                if fnmatchcase(name, mark.names) and (mark.kind != "closed" or level == path):
                    yield mark

    def is_split(self, path: str) -> bool:
        return path in self._split

    def is_protected(self, status: os.stat_result) -> bool:
        return (status.st_dev, status.st_ino) in self._identities

    def parts(self, path: str) -> Iterator[tuple[str, bool]]:
        """Yield the paths that cover all that is open under one, and whether each may only be listed."""
        if path not in self._split:
            yield path, False
            return
        if path not in self._unlisted:
            yield path, True
        is_marked = _matcher(self._marks.get(path, ())).match
        # A folder that cannot be listed may still be passed through.
        for name in self._split[path].union(entry.name for entry in _entries(path) if not entry.is_symlink()):
            if not is_marked(name):
                yield from self.parts(os.path.join(path, name))

    def _mark(self, folder: str, marks: list[Protected]) -> None:
        if _is_in_proc(folder):
            return
        self._marks[folder] += marks
        self._divide(folder)
        if any(mark.kind != "file" for mark in marks):
            self._unlisted.update(_upwards(folder), "/")

    def _divide(self, folder: str) -> None:
        if _is_in_proc(folder):
            return
        self._split.setdefault(folder, set())
        for level in _upwards(folder):
            above, name = os.path.split(level)
            self._split.setdefault(above, set()).add(name)

    def _follow(self, folder: str, marks: list[Protected]) -> None:
        """Protect the other names of the marked entries: the targets of links, and hard links."""
        is_marked = _matcher(marks).match
        for entry in _entries(folder):
            if not is_marked(entry.name):
                continue
            if entry.is_symlink():
                kind = next(mark.kind for mark in marks if fnmatchcase(entry.name, mark.names))
                above, name = os.path.split(self._resolve(entry.path))
                self._mark(above, [Protected(above, re.sub(r"[*?[]", r"[\g<0>]", name), kind)])
            if entry.is_file():
                self._remember(entry.path)

    def _remember(self, path: str) -> None:
        with suppress(OSError):
            if not stat.S_ISCHR((status := os.stat(path)).st_mode):
                self._identities.add((status.st_dev, status.st_ino))

    def _resolve(self, path: str) -> str:
        """Return the real path, and split each folder in which a link leads there."""
        real, ahead, links = "/", path.split("/")[::-1], 0
        while ahead:
            step = os.path.normpath(os.path.join(real, ahead.pop()))
            if links < _MOST_LINKS and os.path.islink(step):
                self._divide(real)
                target, links = os.readlink(step), links + 1
                ahead += target.split("/")[::-1]
                step = "/" if target.startswith("/") else real
            real = step
        return real


def _is_in_proc(path: str) -> bool:
    """/dev/stdout leads there. Landlock guards /proc anyway, and a split would hide a child's own entry."""
    return (path + "/").startswith("/proc/")


def _upwards(path: str) -> Iterator[str]:
    """Yield a path and the folders above it, short of the root."""
    while path.strip("/"):
        yield path
        path = os.path.dirname(path)


def _matcher(marks: Iterable[Protected]) -> re.Pattern[str]:
    return re.compile("|".join(sorted({translate(mark.names) for mark in marks})) or "(?!)")


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
