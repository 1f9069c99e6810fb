"""Finds a server's program, also under the short PATH that a desktop app passes on."""

import glob
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

from trunkline.config.errors import ConfigError

WINDOWS = sys.platform == "win32"
# Where installers put programs and then rely on a shell's start-up file to add the folder.
_USUAL = (
    "~/.local/bin", "~/.cargo/bin", "~/.volta/bin", "~/.bun/bin", "~/.deno/bin", "~/go/bin",
    "~/.asdf/shims", "~/.local/share/mise/shims", "~/.pyenv/shims", "~/.npm-global/bin",
    "~/.local/share/pnpm", "~/Library/pnpm", "~/.nvm/versions/node/*/bin",
    "~/.local/share/fnm/aliases/default/bin", "~/Library/Application Support/fnm/aliases/default/bin",
    "~/.nix-profile/bin", "~/.docker/bin", "~/AppData/Roaming/npm", "~/scoop/shims",
    "C:/Program Files/nodejs",
    "/opt/homebrew/bin", "/usr/local/bin", "/home/linuxbrew/.linuxbrew/bin", "/opt/local/bin", "/snap/bin",
    "/usr/bin", "/bin",
)  # fmt: skip
_MOST_SHIMS = 8
_SHELL = re.compile(r"(^|[\s/\\])((ba|z|da|k|fi)?sh|ssh|cmd|powershell|pwsh|wsl)(\.exe)?(\s|$)", re.I)


def runs_a_shell(command: str | None, args: Sequence[str]) -> bool:
    return any(map(_SHELL.search, (command or "", *args)))


def resolve(
    command: str, args: Sequence[str], env: Mapping[str, str], cwd: str | None, more: Sequence[str]
) -> tuple[list[str], str]:
    """Return the program's path with all its arguments, and the PATH under which it can run."""
    (program, *words), path = find_command(command, env, cwd, more)
    words += args
    if not WINDOWS:
        return [program, *words], path
    from trunkline.config.launch import batch_files

    def find(name: str) -> tuple[list[str], str]:
        # As cmd.exe would, though here the working directory comes last.
        try:
            return find_command(name, {**env, "PATH": path}, cwd, more)
        except ConfigError:
            if local := _find(name, [os.path.abspath(cwd or ".")], env):
                return [local], path
            raise

    if wrapped := batch_files.wrapped_command(program, words):
        name, *words = wrapped
        batch_files.check_no_variables(words, env, len(args) - len(words) + 1)
        (program,), path = find(name)
    # One shim may name another.
    for _ in range(_MOST_SHIMS):
        if not batch_files.is_batch_file(program):
            return [program, *words], path
        name, *before = batch_files.way_through(program, words, len(args) - len(words) + 1)
        if name == program and not before:
            return [program, *words], path
        (program, *inline), path = find(name)
        words = [*inline, *before, *words]
    raise ConfigError(f"command: {program} leads back to itself. Name the program that it should run.")


def find_command(
    command: str, env: Mapping[str, str], cwd: str | None, more: Sequence[str]
) -> tuple[list[str], str]:
    """Return the program's path with any words written after it, and the PATH under which it can run."""
    path = env.get("PATH", "")
    # A relative folder would let the working directory supply the program.
    own = [folder for folder in path.split(os.pathsep) if os.path.isabs(folder)]

    def folders() -> Iterator[str]:
        # The usual folders take a while to list, and most programs are found before them.
        yield from own
        yield from map(os.path.expanduser, more)
        yield from _usual_folders()

    for name, *args in _readings(command):
        name = os.path.expanduser(name)
        is_path = bool(os.path.dirname(name))
        if program := _find(name, [os.path.abspath(cwd or ".")] if is_path else folders(), env):
            needed = [] if is_path else [program]
            # npx starts with `#!/usr/bin/env node`, and the node beside it is the one that belongs to it.
            if (interpreter := _interpreter(program)) and not _find(interpreter, own, env):
                found = _find(interpreter, [os.path.dirname(program), *folders()], env)
                if found is None:
                    raise _not_found(f"{interpreter}, which {os.path.basename(program)} needs,", folders())
                needed.append(found)
            added = [folder for folder in map(os.path.dirname, needed) if not _among(folder, own)]
            return [program, *args], os.pathsep.join(filter(None, [*dict.fromkeys(added), path]))
    # What follows the first word of a whole command line may be a secret.
    first = command.split()[0] if command.strip() else '""'
    if not os.path.dirname(first):
        raise _not_found(first, folders())
    shown = os.path.abspath(os.path.join(cwd or ".", os.path.expanduser(command.split(" -")[0])))
    if os.path.isfile(shown):
        raise ConfigError(
            f"command: {shown} is not executable. Run `chmod +x` on it, or name its interpreter."
        )
    raise ConfigError(f"command: {shown} was not found. Install it, or correct the path.")


def _among(folder: str, folders: list[str]) -> bool:
    return folder in map(os.path.normpath, folders)


def _not_found(what: str, folders: Iterable[str]) -> ConfigError:
    return ConfigError(
        f"command: {what} was not found. Install it, write its full path, or add its folder to "
        f'"searchPath". Looked in: {", ".join(dict.fromkeys(folders))}'
    )


def _readings(command: str) -> list[list[str]]:
    """A command with spaces is a path if such a file exists, and otherwise a whole command line."""
    try:
        if WINDOWS:
            words = [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', command)]
        else:
            words = [word.strip('"') for word in shlex.split(command)]
    except ValueError:
        words = []
    return [[command], words] if words else [[command]]


def _usual_folders() -> list[str]:
    def version(folder: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", folder)]

    home = glob.escape(os.path.expanduser("~"))
    found = (sorted(glob.glob(place.replace("~", home)), key=version, reverse=True) for place in _USUAL)
    return [*(f for folders in found for f in folders if os.path.isabs(f)), os.path.dirname(sys.executable)]


def _find(name: str, folders: Iterable[str], env: Mapping[str, str]) -> str | None:
    names = [name]
    if WINDOWS:
        # Beside npx.cmd lies a shell script called npx, which Windows cannot run.
        endings = env.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
        names = names if os.path.splitext(name)[1].lower() in endings else [name + end for end in endings]
    candidates = (os.path.normpath(os.path.join(folder, each)) for folder in folders for each in names)
    return next((file for file in candidates if os.path.isfile(file) and os.access(file, os.X_OK)), None)


def _interpreter(program: str) -> str | None:
    if WINDOWS:
        return "node" if os.path.basename(program).lower() in ("npx.cmd", "npm.cmd") else None
    try:
        with open(program, "rb") as file:
            found = re.match(rb"#! ?/usr/bin/env +(?:-S +)?(\w[\w.-]*)(?:\s|$)", file.read(128))
    except OSError:
        return None
    return found[1].decode() if found else None
