"""Clients whose id is a URL. Every fetch here goes to the tests' own server on loopback."""

import asyncio
import ssl
from ipaddress import IPv4Address, IPv6Address, ip_address

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.robustness.remote import remote
from tests.support.polling import eventually
from trunkline.access.challenges import own_resource
from trunkline.access.signin.client_documents import DEADLINE_SECONDS
from trunkline.access.signin.redirects import is_registered, problem_with
from trunkline.util.network import is_public
from trunkline.util.public_http import PrivateAddress, PublicTransport

pytestmark = pytest.mark.anyio


async def test_a_client_signs_in_by_its_document_if_that_is_sound(open_company, publisher):
    company = open_company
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


async def fetch(publisher, url, answers, *rules):
    """Get a URL while the lookups of names give these answers, one after the other."""
    answers = iter(answers)

    async def resolve(host):
        return next(answers)

    trusted = ssl.create_default_context(cafile=publisher.certificate)
    transport = PublicTransport(*rules, resolve=resolve, certificates=trusted)
    async with httpx2.AsyncClient(transport=transport, trust_env=False, timeout=60) as client:
        return (await client.get(url)).json()["client_name"]


@pytest.mark.parametrize("publisher", ["client.example.test"], indirect=True)
async def test_the_connection_goes_to_an_address_that_was_checked(publisher):
    # No second lookup could find this name. Nothing listens at the first address.
    answer, allowed = ["::1", "127.0.0.1"], ["client.example.test", "other.example.test"]
    assert await fetch(publisher, f"{publisher.url}/good", [answer], allowed) == "Published"
    assert publisher.requests == [(publisher.url.removeprefix("https://"), "/good")]

    with pytest.raises(httpx2.ConnectError, match="CERTIFICATE"):
        await fetch(publisher, publisher.url.replace("client", "other"), [["127.0.0.1"]], allowed)
    with pytest.raises(PrivateAddress):
        await fetch(publisher, f"{publisher.url}/good", [["127.0.0.1"]])


@pytest.mark.parametrize("publisher", ["inside.example.test"], indirect=True)
async def test_a_server_counts_as_inside_only_with_its_certificate_at_the_private_address(publisher):
    url, answers = f"{publisher.url}/good", [["127.0.0.1"]] * 2
    assert await fetch(publisher, url, answers, [], [httpx2.URL(url)]) == "Published"

    with pytest.raises(PrivateAddress):
        await fetch(publisher, url, answers, [], [httpx2.URL(url.replace("inside", "public"))])
    assert len(publisher.requests) == 1


@pytest.mark.parametrize("publisher", ["client.example.test"], indirect=True)
async def test_a_proxy_fetches_a_document_unless_its_name_is_known_to_be_private(publisher, monkeypatch):
    with remote() as proxy:
        proxy.tunnel = publisher.server_port
        monkeypatch.setenv("https_proxy", f"127.0.0.1:{proxy.server_port}")
        assert await fetch(publisher, f"{publisher.url}/good", [[]]) == "Published"
        # The proxy leads this name to the same host, which has no certificate for it.
        with pytest.raises(httpx2.ConnectError):
            await fetch(publisher, "https://other.example.test/good", [[]])
        with pytest.raises(PrivateAddress):
            await fetch(publisher, f"{publisher.url}/good", [["127.0.0.1"]])
        assert (len(proxy.seen), len(publisher.requests)) == (2, 1)


async def test_neither_a_crowd_nor_a_stranger_with_slow_documents_keeps_a_client_out(open_company, publisher):
    company = open_company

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


async def test_a_slow_document_is_given_up(open_company, publisher):
    url = await open_company.app().url(client_id=f"{publisher.url}/slow")
    asking = asyncio.create_task(open_company.browser().get(url))
    await eventually(lambda: publisher.requests)
    open_company.advance(DEADLINE_SECONDS)
    assert "cannot be fetched" in (await asking).text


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
