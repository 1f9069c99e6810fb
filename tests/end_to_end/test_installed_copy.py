"""Installs Trunkline away from the checkout, without the network: only its dependencies are borrowed."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.backends.running import answer, refusal
from tests.support.programs import ROOT, need

pytestmark = pytest.mark.anyio
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--quiet"]


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def as_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, ROOT)
    return next(folder.glob("trunkline-*.whl"))


def as_git_url(folder):
    """Commit the work tree's sources to a new repository, so that uncommitted changes are tested too."""
    git = [need("git"), "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.test"]
    for name in ("gateway", "backends"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for step in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Add everything"]):
        run(*git, *step)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
async def test_an_installed_copy_serves_the_default_config(package, tmp_path, home):
    source, prefix = package(tmp_path / "source"), tmp_path / "venv"
    venv.create(prefix)
    paths = sysconfig.get_paths("venv", vars={"base": prefix, "platbase": prefix})
    python = Path(paths["scripts"], "python")
    # A folder named in a .pth file has its own .pth files ignored, and so the checkout stays out of reach.
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", source, cwd=home)
    where = run(python, "-c", "import trunkline as a, trunkline_backends as b; print(a.__file__, b.__file__)")
    assert where.count(str(prefix)) == 2

    command = StdioServerParameters(
        command=str(python.with_name("trunkline")),
        args=["serve"],
        env={"TRUNKLINE_HOME": str(home)},
        cwd=home,
    )
    async with Client(command, cache=None) as client:
        assert await answer(client, "hello__echo", message="Hello, MCP!") == "Echo: Hello, MCP!"
        assert await answer(client, "counter__get_value") == "0"
        # Not a name, so the system's resolver is not asked.
        assert "not a domain name" in await refusal(client, "dns__dns_lookup", domain="")
        servers = {tool.name.partition("__")[0] for tool in (await client.list_tools()).tools}
    assert servers == {"dns", "hello", "counter"}
