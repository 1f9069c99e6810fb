"""A team's config and its users' keys."""

import json
import sys
from pathlib import Path

from tests.support.polling import eventually
from trunkline import Gateway
from trunkline.access.authenticator import Authenticator
from trunkline.access.key_admin import add_key, revoke_keys
from trunkline.config.load import load_config

ROLES = {"dev": {"allow": ["*"]}, "ops": {"allow": ["*"], "admin": True}}


def bearer(credential):
    return {"Authorization": f"Bearer {credential}"}


class Team:
    def __init__(self, folder, servers=None, **settings):
        self.path, self.keys_path = folder / "team.json", folder / "keys.json"
        self.audit_path = folder / "audit.jsonl"
        self.settings = {
            "mcpServers": servers or {},
            "defaults": {"scope": "user"},
            "auth": {"keys": "keys.json"},
            "roles": ROLES,
            "audit": "audit.jsonl",
        }
        self.change(**settings)

    def change(self, **settings):
        self.settings |= settings
        draft = self.path.with_suffix(".draft")
        servers = {name: self._in_sandbox(entry) for name, entry in self.settings["mcpServers"].items()}
        draft.write_text(json.dumps(self.settings | {"mcpServers": servers}))
        draft.replace(self.path)
        self.config = load_config(str(self.path))

    def _in_sandbox(self, entry):
        """Let a test server write where the test expects it to."""
        args = entry.get("args", [])
        # No confined server can make files beside the config and the keys, and only Linux confines.
        if "command" in entry and (str(self.path.parent) in args or sys.platform != "linux"):
            return {"sandbox": False, **entry}
        record = args and args[-1].startswith('{"revision"') and json.loads(args[-1]).get("record")
        if record:
            Path(record).touch()
        return {"sandbox": {"write": [record]}, **entry} if record else entry

    def authenticator(self):
        return Authenticator(Gateway(self.config).runtime, audit=lambda *_: None)

    def key(self, user, *roles):
        return add_key(self.config, user, list(roles or ["dev"]))

    def join(self, user, *roles):
        """Return the headers of a new user."""
        return bearer(self.key(user, *roles))

    def revoke(self, user):
        revoke_keys(self.config, user)

    async def audited(self, count):
        """Return the audit trail once it has so many lines."""
        await eventually(lambda: self.audit_path.read_bytes().count(b"\n") >= count)
        return [json.loads(line) for line in self.audit_path.read_bytes().splitlines()]
