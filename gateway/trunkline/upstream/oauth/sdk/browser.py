"""A login from a terminal. The browser comes back to a loopback port, or its last address is pasted."""

import asyncio
import os
import sys
import threading
import webbrowser
from contextlib import suppress
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import authorize_in_browser

from trunkline.upstream.oauth.sdk.client import OAuthClient

_PROMPT = """Open this address in a browser:

{url}

If the browser is on another machine, it ends on a page that does not load. Paste that page's address here."""


async def log_in(client: OAuthClient) -> None:
    """Raises `OAuthFailure`."""
    with client.explained():
        await authorize_in_browser(client.auth, await client.kept_challenge(), open_url=_guide)
    await client.drop_challenge()


async def _guide(start_url: str) -> None:
    """`start_url` is on the SDK's listener, and redirects to the authorization server."""
    listener, pasted = urlsplit(start_url), _pasted_lines()
    async with httpx2.AsyncClient(trust_env=False, verify=False) as plain_loopback:
        url = (await plain_loopback.get(start_url)).headers["location"]
        print(_PROMPT.format(url=url), file=sys.stderr, flush=True)
        # Over SSH the fallback would be a text browser, which takes over the terminal.
        if "SSH_CONNECTION" not in os.environ or os.environ.keys() & {"BROWSER", "DISPLAY"}:
            threading.Thread(target=webbrowser.open, args=[start_url], daemon=True).start()
        while True:
            line = await pasted.get()
            with suppress(ValueError, httpx2.InvalidURL, httpx2.TransportError):
                # Some browsers hide the scheme. Whatever host it names, it goes to the listener.
                address = urlsplit(line if "://" in line.partition("?")[0] else f"http://{line}")
                target = listener._replace(path=address.path, query=address.query).geturl()
                if (await plain_loopback.get(target)).is_success:
                    return
            print("That is not the address that this login ends on. Paste all of it.", file=sys.stderr)


def _pasted_lines() -> asyncio.Queue[str]:
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()

    def read() -> None:
        # Unbuffered, since a thread that holds the buffer's lock would abort the exit.
        with suppress(OSError, RuntimeError), open(0, "rb", buffering=0, closefd=False) as typed:
            for line in typed:
                if text := line.decode(errors="replace").strip().strip("\"'"):
                    loop.call_soon_threadsafe(lines.put_nowait, text)

    threading.Thread(target=read, daemon=True).start()
    return lines
