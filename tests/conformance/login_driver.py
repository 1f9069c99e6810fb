"""The conformance suite's client: it writes a config, calls a tool, and logs in when that is asked of it."""

import json
import os
import shlex
import sys
import tempfile
import traceback
from pathlib import Path

import mcp.client.oauth  # noqa: F401

from trunkline.cli.main import main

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


def trunkline(*words):
    """Run a command in a fork, which spares it the SDK's import. Return its status and all that it said."""
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(writing, 1)
        os.dup2(writing, 2)
        sys.argv[1:] = words
        status = 70
        try:
            main()
        except SystemExit as ended:
            status = ended.code
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(status)
    os.close(writing)
    with open(reading) as output:
        said = output.read()
    print(words, said, file=sys.stderr)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), said


def drive(home, url):
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = oauth_for(os.environ["MCP_CONFORMANCE_SCENARIO"], given)
    Path(home, "config.json").write_text(json.dumps({"mcpServers": {"s": {"url": url, "oauth": oauth}}}))
    browser = shlex.join([sys.executable, "-S", "-c", _VISIT, "%s"])
    os.environ.update(TRUNKLINE_HOME=home, BROWSER=browser, no_proxy="*")
    for _ in range(_MOST_LOGINS):
        if "grant" not in oauth and trunkline("login", "s")[0]:
            return 1
        status, said = trunkline("call", "s__test-tool")
        if "trunkline login" not in said:
            break
    return status


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(drive(folder, sys.argv[-1]))
