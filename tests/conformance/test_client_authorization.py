"""The official conformance suite's `auth/` scenarios, with the gateway as the client."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import need, tools_path

DRIVER = Path(__file__).with_name("login_driver.py")
SCENARIOS = [
    *(f"metadata-{each}" for each in ("default", "var1", "var2", "var3", "issuer-mismatch")),
    *("scope-from-www-authenticate", "scope-from-scopes-supported", "scope-omitted-when-undefined"),
    *("scope-retry-limit", "scope-step-up"),
    *(f"token-endpoint-auth-{each}" for each in ("basic", "post", "none")),
    *("iss-supported", "iss-not-advertised", "iss-supported-missing", "iss-wrong-issuer"),
    *("iss-unexpected", "iss-normalized"),
    *("offline-access-scope", "offline-access-not-supported", "resource-mismatch"),
    *("2025-03-26-oauth-metadata-backcompat", "2025-03-26-oauth-endpoint-fallback"),
    *("basic-cimd", "pre-registration", "authorization-server-migration"),
    *("client-credentials-jwt", "client-credentials-basic"),
    *("enterprise-managed-authorization", "wif-jwt-bearer"),
]
UNSUPPORTED = ["dpop", "dpop-nonce"]


def conformance(*arguments):
    command = [need("conformance"), *arguments]
    return subprocess.run(command, env={**os.environ, "PATH": tools_path()}, capture_output=True, text=True)


def test_only_dpop_is_left_out():
    offered = re.findall(r"auth/([\w-]+)", conformance("list", "--client").stdout)
    assert sorted(offered) == sorted(SCENARIOS + UNSUPPORTED)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_scenario_passes(scenario, tmp_path):
    options = ["--scenario", f"auth/{scenario}", "--timeout", "120000", "-o", tmp_path]
    run = conformance("client", "--command", f"{sys.executable} {DRIVER}", *options)

    print(
        run.stdout[-3000:], run.stderr[-5000:], *(path.read_text() for path in tmp_path.rglob("stderr.txt"))
    )
    assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed, 0 warnings", run.stdout + run.stderr)
    assert run.returncode == 0
