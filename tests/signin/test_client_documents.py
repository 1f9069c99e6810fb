"""Clients whose id is a URL. Every fetch here goes to this file's own server on loopback."""

import asyncio
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.robustness.remote import remote
from tests.signin.company import Company
from tests.support.certificates import self_signed
from tests.support.polling import eventually
from tests.support.signing_in import REDIRECT
from trunkline.access.challenges import own_resource
from trunkline.access.signin import client_documents
from trunkline.access.signin.client_documents import fetch_document, is_public
from trunkline.access.signin.errors import OAuthRefusal
from trunkline.access.signin.redirects import is_registered, problem_with
from trunkline.util import clock

pytestmark = pytest.mark.anyio


class Publisher(ThreadingHTTPServer):
    """Serves documents over HTTPS on loopback, each with the fault that its path names."""

    def __init__(self, folder, host):
        super().__init__(("127.0.0.1", 0), Document)
        self.certificate, self.requests, self.closing = folder / "publisher.pem", [], threading.Event()
        self.certificate.write_text("".join(self_signed(host)))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://{host}:{self.server_port}"
        self.connections = 0

    def get_request(self):
        self.connections += 1
        return super().get_request()


class Document(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.headers["Host"], self.path))
        path = self.path.removesuffix("?arrived")
        document = {
            "client_id": self.server.url + path,
            "client_name": "Published",
            "redirect_uris": [REDIRECT],
        }
        document |= {
            "/other-id": {"client_id": f"{self.server.url}/good"},
            "/nameless": {"client_name": None},
            "/large": {"logo_uri": "x" * 5200},
            "/script": {"redirect_uris": ["javascript:alert(1)"]},
        }.get(path, {})
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", f"{self.server.url}/moved?arrived")
        self.end_headers()
        if path.startswith("/slow"):
            self.server.closing.wait(10)
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def publisher(tmp_path, request):
    with Publisher(tmp_path, getattr(request, "param", "localhost")) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def trusted(publisher, monkeypatch):
    context = ssl.create_default_context(cafile=publisher.certificate)
    monkeypatch.setattr(client_documents, "system_certificates", lambda: context)


async def test_a_client_signs_in_by_its_document_if_that_is_sound(gateways, provider, publisher):
    env = {"SSL_CERT_FILE": str(publisher.certificate)}
    company = Company(gateways, provider, {"privateClientHosts": ["localhost"]}, env=env)
    app = company.app()
    app.client_id = f"{publisher.url}/good"

    assert "Described at localhost" in (await company.browser().get(await app.url())).text
    assert await company.who((await app.sign_in()).headers) == "alice"
    assert len(publisher.requests) == 1

    for path in ("/other-id", "/nameless", "/large", "/moved", "/a/../good", "/good#part", "/"):
        assert (
            await company.browser().get(await app.url(client_id=publisher.url + path))
        ).status_code == 400, path
    script = await app.url(client_id=f"{publisher.url}/script", redirect_uri="javascript:alert(1)")
    assert (await company.browser().get(script)).status_code == 400
    connections = publisher.connections
    plain = await app.url(client_id=app.client_id.replace("https", "http"))
    assert (await company.browser().get(plain)).status_code == 400
    assert publisher.connections == connections


async def test_by_default_no_connection_is_made_to_a_private_address(shared, publisher):
    for host in ("localhost", "127.0.0.1"):
        url = await shared.app().url(client_id=f"https://{host}:{publisher.server_port}/good")
        assert (await shared.browser().get(url)).status_code == 400
    assert publisher.connections == 0


async def test_the_connection_goes_to_the_address_that_was_checked(publisher, trusted, monkeypatch):
    async def resolve(url):
        return [address]

    monkeypatch.setattr(client_documents, "_resolve", resolve)
    address = "127.0.0.1"
    assert b"Published" in await fetch_document(f"{publisher.url}/good", ["localhost"])
    assert publisher.requests == [(publisher.url.removeprefix("https://"), "/good")]

    # The server does not listen here. Looking the name up again would find it.
    address = "127.0.0.2"
    with pytest.raises(OAuthRefusal):
        await fetch_document(f"{publisher.url}/good", ["localhost"])


@pytest.mark.parametrize("publisher", ["client.example.test"], indirect=True)
async def test_a_proxy_fetches_a_document_unless_its_name_is_known_to_be_private(
    publisher, trusted, monkeypatch
):
    async def resolve(url):
        return addresses

    monkeypatch.setattr(client_documents, "_resolve", resolve)
    with remote() as proxy:
        proxy.tunnel, addresses = publisher.server_port, []
        monkeypatch.setenv("https_proxy", f"127.0.0.1:{proxy.server_port}")
        assert b"Published" in await fetch_document(f"{publisher.url}/good", [])
        # The proxy leads this name to the same host, which has no certificate for it.
        with pytest.raises(OAuthRefusal):
            await fetch_document("https://other.example.test/good", [])
        addresses = ["127.0.0.1"]
        with pytest.raises(OAuthRefusal):
            await fetch_document(f"{publisher.url}/good", [])
        assert (len(proxy.seen), len(publisher.requests)) == (2, 1)


async def test_neither_a_crowd_nor_a_stranger_with_slow_documents_keeps_a_client_out(
    gateways, provider, publisher
):
    env = {"SSL_CERT_FILE": str(publisher.certificate)}
    company = Company(gateways, provider, {"privateClientHosts": ["localhost"]}, env=env)

    async def ask(path, sender):
        url = await app.url(client_id=publisher.url + path)
        return (await company.browser().get(url, headers={"X-Forwarded-For": sender})).status_code

    await (app := company.app()).register()
    slow = [asyncio.create_task(ask(f"/slow{number}", "192.0.2.1")) for number in range(6)]
    await eventually(lambda: any(each.done() for each in slow))
    assert await asyncio.gather(*(ask("/good", "192.0.2.2") for _ in range(8))) == [200] * 8
    publisher.closing.set()
    await asyncio.gather(*slow)
    assert [path for _, path in publisher.requests].count("/good") == 1


async def test_a_slow_document_is_given_up(publisher, trusted):
    fetching = asyncio.create_task(fetch_document(f"{publisher.url}/slow", ["localhost"]))
    await eventually(lambda: publisher.requests)
    clock.advance(client_documents.DEADLINE_SECONDS)
    with pytest.raises(OAuthRefusal):
        await asyncio.wait_for(fetching, 3)


def embeddings(address):
    number = int(address)
    prefixes = "::ffff:0:0", "64:ff9b::", "2600::5efe:0:0"
    return [*(IPv6Address(each) + number for each in prefixes), IPv6Address("2002::") + (number << 80)]


@pytest.mark.parametrize(
    ("text", "public"),
    [
        *((each, True) for each in ("8.8.8.8", "2606:4700::1")),
        *((each, False) for each in ("0.0.0.0", "10.0.0.1", "100.64.0.1", "127.0.0.1", "169.254.1.1")),
        *((each, False) for each in ("172.16.0.1", "192.0.0.192", "192.168.1.1", "224.0.0.1", "240.0.0.1")),
        *((each, False) for each in ("::", "::1", "::a00:1", "fd00::1", "fe80::1", "fec0::1", "ff02::1")),
        *((each, False) for each in ("64:ff9b:1::a00:1", "::ffff:0:a00:1", "2001:0:808:808::f5ff:fffe")),
    ],
)
def test_only_public_addresses_pass_however_they_are_wrapped(text, public):
    address = ip_address(text)
    assert is_public(address) is public
    if isinstance(address, IPv4Address):
        assert [is_public(each) for each in embeddings(address)] == [public, public, public, False]


PIECES = [
    "http://",
    "https://",
    "localhost",
    "127.0.0.1",
    "evil.test",
    "mcp",
    *"/:@[]#?\\.%8 \t",
    "..",
    "%2e",
    "é",
]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.sampled_from(["", "http://localhost", "http://localhost:8"]),
    st.lists(st.sampled_from(PIECES), max_size=6),
)
def test_no_spelling_of_a_url_passes_for_another(start, pieces):
    uri = start + "".join(pieces)
    if is_registered(uri, ["http://localhost/mcp"]):
        assert problem_with(uri) is None
        assert uri.removeprefix("http://localhost").removesuffix("/mcp").lstrip(":").strip("0123456789") == ""
    assert own_resource(uri, "http://localhost") in (None, "http://localhost", "http://localhost/mcp")
