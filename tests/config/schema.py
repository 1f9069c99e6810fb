"""Makes docs/config.schema.json from the models and the tables of docs/config.md.

python -m tests.config.schema
"""

import json
import re

import msgspec

from tests.support.programs import ROOT
from trunkline.config.bundled import BUNDLED
from trunkline.config.models import Config
from trunkline.config.servers import DEFAULT_KEYS, SERVER_KEYS
from trunkline.config.settings import CONFIG_VERSION, SETTING_KEYS

PATH = ROOT / "docs" / "config.schema.json"
PREFIXES = {
    "OAuthConfig": "oauth.",
    "IdentityProviderConfig": "oauth.identityProvider.",
    "Config": "",
    "ServerConfig": "",
    "SandboxConfig": "sandbox.",
    "CacheConfig": "cache.",
    "AuthConfig": "auth.",
    "JwtConfig": "auth.jwt.",
    "SignInConfig": "auth.signIn.",
    "RoleConfig": "roles.NAME.",
    "ToolsetConfig": "toolsets.NAME.",
    "AuditConfig": "audit.",
    "TlsConfig": "tls.",
    "Limits": "limits.",
}
_OF_SERVERS = ("OAuthConfig", "IdentityProviderConfig", "ServerConfig", "SandboxConfig")


def meanings(*headings):
    sections = (ROOT / "docs" / "config.md").read_text("utf-8").split("\n## ")
    text = "".join(section for section in sections if section.startswith(headings))
    return dict(re.findall(r"^\| `([\w.]+)` \| [^|]+ \| (.+) \|$", text, re.M))


def generate():
    """Return the schema's text. A key that the page does not describe raises `KeyError`."""
    models = msgspec.json.schema(Config)["$defs"]
    for internal in ("ServerRules", "Rule", "ToolNames", "Naming"):
        del models[internal]
    top, server = models["Config"], models["ServerConfig"]
    server.pop("required")
    server["properties"] = {key: value for key, value in server["properties"].items() if key in SERVER_KEYS}
    for key in ("prefix", "transport"):
        del server["properties"][key]["default"]
    server["properties"]["bundled"] = {"enum": list(BUNDLED)}
    server["properties"]["env"]["additionalProperties"] = {"type": ["string", "number", "boolean"]}
    top["properties"] = {
        "mcpServers": top["properties"]["servers"],
        "defaults": {"$ref": "#/$defs/ServerConfig", "propertyNames": {"enum": sorted(DEFAULT_KEYS)}},
        **{key: value for key, value in top["properties"].items() if key in SETTING_KEYS},
        "configVersion": {"const": CONFIG_VERSION},
    }
    top["properties"]["audit"]["anyOf"].append({"type": "string"})
    for name, model in models.items():
        described = meanings("Server keys") if name in _OF_SERVERS else meanings("Top-level keys", "Limits")
        for key, value in model["properties"].items():
            full = PREFIXES[name] + key
            if full in described or not any(other.startswith(f"{full}.") for other in described):
                value["description"] = described[full]
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **models.pop("Config")}
    return json.dumps(schema | {"title": "Trunkline config", "$defs": models}, indent=2) + "\n"


if __name__ == "__main__":
    PATH.write_text(generate(), "utf-8")
