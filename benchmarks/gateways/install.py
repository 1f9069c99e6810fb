"""Installs the peers, each in a folder of its own under `.tools/peers`."""

import shutil
import subprocess
import sys

from .process import ROOT

PEERS = ROOT / ".tools" / "peers"
NPM = {"mcp-hub": "4.2.1", "supergateway": "4.0.0"}
PYPI = {"mcp-proxy": "0.13.0", "fastmcp": "4.2.12"}
# uvicorn takes the faster HTTP parser if it is there. FastMCP's Redis store, code mode and spans are extras.
_EXTRAS = {
    "mcp-proxy": ["httptools"],
    "fastmcp": [
        "httptools",
        "uvloop",
        "py-key-value-aio[redis]",
        "fastmcp[code-mode]",
        "opentelemetry-sdk",
        "opentelemetry-exporter-otlp-proto-http",
    ],
}


def install_peers() -> None:
    if not shutil.which("npm"):
        sys.exit("Two of the peers need Node.js 20 or later, with npm. Install it, or pass --no-peers.")
    for name, version in (NPM | PYPI).items():
        folder = PEERS / name
        done = folder / f"installed-{version}"
        extras = " ".join(_EXTRAS.get(name, []))
        if done.exists() and done.read_text() == extras:
            continue
        print(f"Installing {name} {version} in {folder}", file=sys.stderr)
        if name in NPM:
            quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
            subprocess.run(["npm", "install", "--prefix", folder, *quiet, f"{name}@{version}"], check=True)
        else:
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            pip = [folder / "bin" / "python", "-m", "pip", "install", "--quiet"]
            subprocess.run([*pip, f"{name}=={version}", *_EXTRAS[name]], check=True)
        done.write_text(extras)
