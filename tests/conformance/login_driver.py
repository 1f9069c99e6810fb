"""The conformance suite's client: it writes a config, calls a tool, and logs in when that is asked of it."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

_VISIT = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
_MOST_LOGINS = 3


def oauth_for(scenario, given):
    names = {"client_id": "clientId", "client_secret": "clientSecret", "private_key_pem": "privateKey"}
    oauth = {ours: given[theirs] for theirs, ours in names.items() if theirs in given}
    if "client-credentials" in scenario:
        return oauth | {"grant": "client-credentials"}
    if "valid_jwt" in given:
        return oauth | {"grant": "jwt-bearer", "assertion": given["valid_jwt"]}
    if "idp_id_token" in given:
        provider = {"issuer": given["idp_issuer"], "clientId": given["idp_client_id"]}
        return oauth | {
            "grant": "enterprise",
            "assertion": given["idp_id_token"],
            "identityProvider": provider,
        }
    return oauth or {"clientMetadataUrl": "https://conformance-test.local/client-metadata.json"}


def drive(home, url):
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = oauth_for(os.environ["MCP_CONFORMANCE_SCENARIO"], given)
    Path(home, "config.json").write_text(json.dumps({"mcpServers": {"s": {"url": url, "oauth": oauth}}}))
    browser = shlex.join([sys.executable, "-S", "-c", _VISIT, "%s"])
    env = os.environ | {"TRUNKLINE_HOME": home, "BROWSER": browser, "no_proxy": "*"}

    def trunkline(*words):
        command = [sys.executable, "-m", "trunkline", *words]
        ended = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        print(words, ended.stdout, ended.stderr, file=sys.stderr)
        return ended

    for _ in range(_MOST_LOGINS):
        if "grant" not in oauth and trunkline("login", "s").returncode:
            return 1
        called = trunkline("call", "s__test-tool")
        if "trunkline login" not in called.stdout + called.stderr:
            break
    return called.returncode


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(drive(folder, sys.argv[-1]))
