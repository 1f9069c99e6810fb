"""`trunkline secret`: keep secrets in the system's keychain."""

import argparse
import getpass
import sys

from trunkline.cli.output import complain, say
from trunkline.config import keychain
from trunkline.config.errors import ConfigError

# Windows keeps no more than 1,280 characters, and no token or key comes near this.
_LONGEST = 2**16


def run(args: argparse.Namespace) -> int:
    if args.action == "list":
        if not (names := keychain.secret_names()):
            keychain.require_keychain()
        for name in names:
            say(name)
        return 0
    keychain.check_name(args.name)
    if args.action == "set":
        keychain.set_secret(args.name, _read_value(args.name))
        say(f'Saved. A config names it as "${{secret:{args.name}}}". Running gateways follow.')
    elif keychain.remove_secret(args.name):
        say(f"Removed {args.name}.")
    else:
        complain(f'there is no secret "{args.name}". `trunkline secret list` shows the names.')
        return 1
    return 0


def _read_value(name: str) -> str:
    if sys.stdin.isatty():
        keychain.require_keychain()
        value = getpass.getpass(f"The secret for {name} (not shown): ")
    else:
        data = sys.stdin.buffer.read(_LONGEST + 1)
        if len(data) > _LONGEST:
            raise ConfigError("standard input is over 64 KiB. Use ${file:PATH} for something so large.")
        try:
            value = data.decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise ConfigError("standard input is not UTF-8. Send the secret as UTF-8 text.") from None
    if "\0" in value or not value.strip():
        raise ConfigError(f"standard input holds no secret. Pipe one into `trunkline secret set {name}`.")
    return value.strip()
