"""Secrets in the system's keychain, which a config names as `${secret:NAME}`.

A keychain can neither list its items nor tell of a change. So each secret has a marker file in the state
folder, without the value, that is written anew whenever the secret is. Gateways follow the marker as they do
a `${file:…}`, and ask the keychain once for each version of it.
"""

import hashlib
import json
import os
import re
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from trunkline.config.errors import ConfigError
from trunkline.config.places import state_dir
from trunkline.util import clock
from trunkline.util.files import stamp_of, write_atomically

_SERVICE = "trunkline"
# Linux's keychain is on this bus. Some clients start their servers without the variable.
_BUS = "DBUS_SESSION_BUS_ADDRESS"
# A locked keychain waits for the person. The other servers must not, so this one fails and is tried again.
_PATIENCE = 3.0
# Finding the system's backend is slow on a busy machine, and no sign of a lock.
_LOADING = 15.0
_RETRY_AFTER = 5.0
_INSTEAD = "Keep the secret in a file that only you can read, and write ${file:PATH} in the config."

# By name: the marker's stamp, when the keychain was asked, and its answer.
_answers: dict[str, tuple[object, float, Future[str]]] = {}


def marker_of(name: str) -> Path:
    return state_dir() / "secrets" / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.json"


def secret_names() -> list[str]:
    markers = map(_read_marker, marker_of("").parent.glob("*.json"))
    return sorted(marker["name"] for marker in markers if "name" in marker)


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w./@-]{0,99}", name):
        raise ConfigError(
            f"{name!r} cannot name a secret. Use up to 100 letters, digits and . / @ _ -, as in github-token."
        )


def require_keychain() -> None:
    with _keychain(""):
        pass


def set_secret(name: str, value: str) -> None:
    with _keychain(name) as keyring:
        keyring.set_password(_SERVICE, name, value)
    write_atomically(marker_of(name), json.dumps({"name": name, "bus": os.environ.get(_BUS)}).encode())


def remove_secret(name: str) -> bool:
    """Tell whether there was such a secret."""
    with _keychain(name) as keyring:
        if is_kept := keyring.get_password(_SERVICE, name) is not None:
            keyring.delete_password(_SERVICE, name)
    is_listed = marker_of(name).exists()
    marker_of(name).unlink(missing_ok=True)
    return is_kept or is_listed


def read_secret(name: str) -> str:
    stamp, known = stamp_of(marker_of(name)), _answers.get(name)
    if known and known[0] == stamp and not _is_worth_retrying(*known[1:]):
        answer, patience = known[2], 0.0
    else:
        is_stuck = any(not each.done() for _, _, each in _answers.values())
        answer, patience = Future(), 0 if is_stuck else _PATIENCE
        _answers[name] = stamp, clock.now(), answer
        asking = threading.Event()
        threading.Thread(target=_fetch, args=(name, asking, answer), name="keychain", daemon=True).start()
        asking.wait(patience and _LOADING)
    try:
        return answer.result(patience)
    except TimeoutError:
        raise ConfigError(f'the keychain has not given the secret "{name}" yet. Unlock it.') from None


def _is_worth_retrying(asked: float, answer: Future[str]) -> bool:
    return answer.done() and answer.exception() is not None and clock.now() - asked > _RETRY_AFTER


def _fetch(name: str, asking: threading.Event, answer: Future[str]) -> None:
    try:
        with _keychain(name) as keyring:
            asking.set()
            value = keyring.get_password(_SERVICE, name)
        if value is None:
            raise ConfigError(f'the keychain has no secret "{name}". Run `trunkline secret set {name}`.')
        answer.set_result(value)
    except ConfigError as error:
        answer.set_exception(error)
    finally:
        asking.set()


def _read_marker(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


@contextmanager
def _keychain(name: str) -> Iterator[ModuleType]:
    if _BUS not in os.environ and (bus := _read_marker(marker_of(name)).get("bus")):
        os.environ[_BUS] = bus
    import keyring
    from keyring.backends import fail, null

    try:
        if isinstance(keyring.get_keyring(), fail.Keyring | null.Keyring):
            raise ConfigError(f"there is no keychain here. {_INSTEAD}")
        yield keyring
    except ConfigError:
        raise
    # Each system's backend has errors of its own.
    except Exception as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise ConfigError(
            f"the keychain cannot be used: {cause}. Unlock it, or do without. {_INSTEAD}"
        ) from None
