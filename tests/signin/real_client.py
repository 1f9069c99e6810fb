"""Signs a real client in and has it call a tool. Run it where there is no network but loopback:

unshare -rn python -m tests.signin.real_client Claude|Codex FOLDER
"""

import asyncio
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

from tests.clients import rig
from tests.signin.real_provider import real_company, sign_in_at
from tests.support.gateway import Gateways
from tests.support.polling import eventually
from tests.support.programs import need
from tests.team.browser import chromium

ADDRESS = re.compile(r"(http://\S+/authorize\?\S+)\n")


async def main(name, folder):
    subprocess.run([need("ip"), "link", "set", "lo", "up"], check=True)
    client = getattr(rig, name)(folder, BROWSER="true")
    # It has to share this namespace with the gateway.
    client.isolation = ()
    client.calls.touch()
    servers = {"a": client.server("a", "get") | {"sandbox": {"write": [str(client.calls)]}}}
    # The clients' own metadata documents are on the internet.
    with Gateways(folder) as gateways, real_company(gateways, servers, clientDocuments=False) as company:
        client.configure(
            {"team": {"url": company.gateway.url} | ({"type": "http"} if name == "Claude" else {})}
        )
        command = [need(client.program), "mcp", "login", "team"]
        _, terminal = pty.openpty()
        with (printed := folder / "login.log").open("w") as output:
            login = subprocess.Popen(command, env=client.env, stdin=terminal, stdout=output, stderr=output)
        try:
            await eventually(lambda: ADDRESS.search(printed.read_text()) or login.poll() is not None, 60)
            async with chromium() as browser:
                await sign_in_at(browser, ADDRESS.search(printed.read_text())[1], "grace")
                assert await asyncio.to_thread(login.wait, 60) == 0
        finally:
            login.kill()
            print(printed.read_text())
        # So that the client has to refresh before its call.
        company.advance(601)
        allow = ["--allowedTools", "mcp__team"] if name == "Claude" else ["--yolo"]
        run = client.run(*allow)
        assert run.ran == {"a.get"}, run.output
        await company.recorded(user="grace@example.test", method="tools/call", outcome="ok")


if __name__ == "__main__":
    os.environ["TRUNKLINE_HOME"] = f"{sys.argv[2]}/state"
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
