import threading
from collections import Counter
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from dns.rcode import SERVFAIL
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import Client, stdio_client
from mcp.server.mcpserver.exceptions import ToolError

from tests.backends.running import BACKEND, ERAS, answer, in_process, on_stdio, refusal
from tests.support.clients import connect
from tests.support.dns import NEGATIVE_TTL, DnsServer
from tests.support.polling import eventually
from trunkline_backends.dns import cache
from trunkline_backends.dns.answer import Answer
from trunkline_backends.dns.question import Question, parse_question

pytestmark = pytest.mark.anyio


@pytest.fixture
def zone():
    with DnsServer() as zone:
        zone.add("example.test", "A", "192.0.2.1")
        zone.add("example.test", "MX", "10 mail.example.test.", ttl=120)
        yield zone


@pytest.fixture
async def client(zone):
    async with Client(in_process("dns", "--resolver", zone.address)) as client:
        yield client


async def look_up(client, domain, *types):
    """Return the text, and the seconds for which it may be cached."""
    result = await client.call_tool("dns_lookup", {"domain": domain, "types": types})
    assert not result.is_error, result.content
    return result.content[0].text, result.meta["trunkline/ttlMs"] / 1000


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("http", [False, True])
async def test_a_lookup_gives_lines_records_and_an_expiry(era, http, zone, serve_http):
    arguments = ("dns", "--resolver", zone.address)
    async with Client(serve_http(*arguments) if http else on_stdio(*arguments), mode=era) as client:
        assert (await client.list_tools()).tools[0].annotations.read_only_hint
        before = datetime.now(UTC).replace(microsecond=0)
        result = await client.call_tool("dns_lookup", {"domain": "example.test"})

    assert result.content[0].text == "A : 192.0.2.1\nMX : 10 mail.example.test."
    assert result.meta["trunkline/ttlMs"] == 120_000
    assert result.structured_content["records"][0] == {
        "name": "example.test",
        "type": "A",
        "value": "192.0.2.1",
    }
    answered = datetime.fromisoformat(result.structured_content["expiresAt"]) - timedelta(seconds=120)
    assert before <= answered <= datetime.now(UTC)


async def test_the_seven_usual_types_are_asked_at_once(zone, client):
    zone.barrier = threading.Barrier(7)
    await look_up(client, "example.test")
    assert zone.queries == {
        ("example.test", kind): 1 for kind in ("A", "AAAA", "CNAME", "MX", "NS", "TXT", "SOA")
    }


@pytest.mark.parametrize(
    ("pasted", "name"),
    [
        (" Example.TEST.\n", "example.test"),
        ("https://user:pw@Example.test:8443/a?b=http://c#d", "example.test"),
        ("example.test/go?to=https://other.test", "example.test"),
        ("example.test:443", "example.test"),
        ("ann@example.test", "example.test"),
        ("BÜCHER.test", "xn--bcher-kva.test"),
        ("straße.test", "xn--strae-oqa.test"),
        ("例え。test", "xn--r8jz45g.test"),
        ("_dmarc.bücher.test", "_dmarc.xn--bcher-kva.test"),
        ("192.0.2.1", "1.2.0.192.in-addr.arpa"),
        ("http://192.0.2.1:80/", "1.2.0.192.in-addr.arpa"),
        ("2001:db8::1", "1." + "0." * 23 + "8.b.d.0.1.0.0.2.ip6.arpa"),
        ("http://[2001:db8::1]/", "1." + "0." * 23 + "8.b.d.0.1.0.0.2.ip6.arpa"),
    ],
)
def test_what_people_paste_is_understood(pasted, name):
    assert parse_question(pasted, []).name == name


@pytest.mark.parametrize(
    "pasted", ["", ".", "a..test", "a b.test", "a.test\nb.test", "x" * 64, "http://[", "a&q=b"]
)
async def test_what_is_no_name_is_refused_before_any_query(pasted, zone, client):
    assert "such as example.com" in await refusal(client, "dns_lookup", domain=pasted)
    assert not zone.queries


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.text() | st.text("aé。.:/\\@[]%1_-* "))
def test_any_text_gives_an_ascii_name_or_a_readable_error(text):
    try:
        assert parse_question(text, []).name.isascii()
    except ToolError as error:
        assert "is not a domain name" in str(error)


async def test_types_are_chosen_in_any_case_and_checked(zone, client):
    assert await look_up(client, "example.test", "a", "A") == ("A : 192.0.2.1", 300)
    assert zone.queries.total() == 1
    for kind in ("AA", "ANY", "AXFR", "TYPE70000"):
        assert "not a record type" in await refusal(client, "dns_lookup", domain="example.test", types=[kind])
    many = [f"TYPE{number}" for number in range(1, 30)]
    assert "at most 20" in await refusal(client, "dns_lookup", domain="example.test", types=many)


async def test_an_address_is_looked_up_in_reverse(zone, client):
    zone.add("1.2.0.192.in-addr.arpa", "PTR", "example.test.", ttl=86400)
    assert await look_up(client, "192.0.2.1") == ("PTR : example.test.", 3600)


async def test_an_alias_is_shown_once_and_its_ttl_counts(zone, client):
    zone.add("www.test", "CNAME", "example.test.", ttl=7)
    zone.add("dangling.test", "CNAME", "gone.test.")
    assert await look_up(client, "www.test", "A", "CNAME") == ("CNAME : example.test.\nA : 192.0.2.1", 7)
    assert await look_up(client, "dangling.test") == ("CNAME : gone.test.", NEGATIVE_TTL)


async def test_an_answer_too_long_for_udp_arrives_whole(zone, client):
    zone.add("long.test", "TXT", *(f'"{letter * 200}"' for letter in "abcde"))
    text, _ = await look_up(client, "long.test", "TXT")
    assert sorted(text.splitlines()) == [f'TXT : "{letter * 200}"' for letter in "abcde"]


async def test_an_absence_holds_for_the_negative_ttl(zone, client):
    assert await look_up(client, "gone.test") == ("No such name: gone.test", NEGATIVE_TTL)
    assert await look_up(client, "example.test", "TXT") == (
        "example.test has no records of type TXT",
        NEGATIVE_TTL,
    )
    zone.soa = None
    assert await look_up(client, "other.test") == ("No such name: other.test", 0)


async def test_a_failure_is_never_cacheable(zone, client):
    zone.faults["example.test", "MX"] = SERVFAIL
    text, ttl = await look_up(client, "example.test")
    assert text.startswith("A : 192.0.2.1\nThe lookup of MX records failed")
    assert ttl == 0
    assert "SERVFAIL" in await refusal(client, "dns_lookup", domain="example.test", types=["MX"])


async def test_a_silent_resolver_is_an_error(zone, client):
    zone.faults["example.test", "A"] = None
    assert "did not answer" in await refusal(client, "dns_lookup", domain="example.test", types=["A"])


@pytest.fixture
def api(monkeypatch):
    """Stands in for HackerTarget: gives `api.reply` and records `api.asked`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            parts = urlsplit(self.path)
            api.asked = parts.path, dict(parse_qsl(parts.query))
            self.send_response(api.reply[0])
            self.end_headers()
            self.wfile.write(api.reply[1].encode())

    monkeypatch.setenv("HACKERTARGET_API_KEY", "hush-hush")
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as api:
        url = f"http://127.0.0.1:{api.server_port}/dnslookup/"
        api.arguments = ("dns", "--provider", "hackertarget", "--api-url", url)
        threading.Thread(target=api.serve_forever, args=[0.02], daemon=True).start()
        yield api
        api.shutdown()


async def test_hackertarget_answers_hold_for_five_minutes(api):
    async with Client(in_process(*api.arguments)) as client:
        api.reply = 200, 'A : 192.0.2.1\r\nMX : 10 mail.test.\nTXT : "error : none"\n'
        assert await look_up(client, "Example.test.", "A", "TXT") == (
            'A : 192.0.2.1\nTXT : "error : none"',
            300,
        )
        assert api.asked == ("/dnslookup/", {"q": "example.test", "apikey": "hush-hush"})
        api.reply = 200, "192.0.2.1 example.test"
        assert await look_up(client, "192.0.2.1") == ("PTR : example.test", 300)
        assert api.asked[0] == "/reversedns/"


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ((200, "API count exceeded - Increase Quota with Membership"), "quota is used up"),
        ((429, ""), "quota is used up"),
        ((200, "error input invalid"), "error input invalid"),
        ((200, "error invalid key hush-hush"), "invalid key [key]"),
        ((200, ""), "no records"),
        ((502, "A : 192.0.2.1"), "status 502"),
    ],
)
async def test_hackertarget_errors_are_errors(api, reply, told):
    api.reply = reply
    async with Client(in_process(*api.arguments)) as client:
        assert told in await refusal(client, "dns_lookup", domain="example.test")


async def test_hackertarget_says_which_types_it_cannot_tell(api):
    api.reply = 200, "A : 192.0.2.1"
    async with Client(on_stdio(*api.arguments, env={"no_proxy": "*"})) as client:
        assert "cannot tell" in await refusal(client, "dns_lookup", domain="example.test", types=["CAA"])
        text, _ = await look_up(client, "example.test", "A", "SRV")
        assert text.startswith("A : 192.0.2.1\n") and "cannot tell whether there are SRV records" in text
        assert (await look_up(client, "example.test", "MX"))[0] == "example.test has no records of type MX"


async def test_the_api_key_is_not_logged(api, tmp_path):
    api.reply = 200, "A : 192.0.2.1"
    server = on_stdio(*api.arguments, env={"HACKERTARGET_API_KEY": "hush-hush"})
    with open(tmp_path / "log", "w") as log:
        async with Client(stdio_client(server, errlog=log)) as client:
            assert await answer(client, "dns_lookup", domain="example.test") == "A : 192.0.2.1"
    assert api.asked[1]["apikey"] == "hush-hush"
    assert "hush-hush" not in (tmp_path / "log").read_text()


async def test_alone_it_asks_once_for_each_name_and_type(zone):
    zone.faults["example.test", "TXT"] = SERVFAIL
    async with Client(on_stdio("dns", "--resolver", zone.address)) as client:
        assert await look_up(client, "example.test", "A") == ("A : 192.0.2.1", 300)
        text, left = await look_up(client, "https://EXAMPLE.test./x", "a")
        assert text == "A : 192.0.2.1" and 240 < left < 300
        await look_up(client, "example.test", "MX", "A", "TXT")
        del zone.faults["example.test", "TXT"]
        assert "failed" not in (await look_up(client, "example.test", "MX", "A", "TXT"))[0]
    assert zone.queries["example.test", "A"] == zone.queries["example.test", "MX"] == 1


async def test_a_kept_answer_ends_with_its_ttl(zone, client):
    zone.add("brief.test", "A", "192.0.2.1", ttl=1)
    await look_up(client, "brief.test", "A")
    zone.add("brief.test", "A", "192.0.2.2")

    async def is_renewed():
        return (await look_up(client, "brief.test", "A"))[0] == "A : 192.0.2.2"

    await eventually(is_renewed)


async def test_the_oldest_answers_give_way():
    async def provider(question):
        asked[question.name] += 1
        return {"A": Answer(records=[], ttl=60)}

    asked, answers = Counter(), cache.AnswerCache(provider)
    for number in (*range(cache.MOST_ANSWERS + 1), 1, 0):
        await answers.ask(Question(name=str(number), types=("A",)))
    assert [asked[name] for name in "012"] == [2, 1, 1]


@pytest.mark.parametrize("how", ["bundled", "command"])
async def test_behind_the_gateway_it_keeps_nothing_itself(gateways, zone, how):
    args = ["--resolver", zone.address]
    server = {"bundled": "dns", "args": args, "cache": {}}
    if how == "command":
        server = {"command": BACKEND[0], "args": [*BACKEND[1:], "dns", *args]}
    async with connect(gateways.stdio({"mcpServers": {"dns": server}})) as client:
        for name in ("example.test", "EXAMPLE.test"):
            await client.report("dns__dns_lookup", domain=name, types=["A"])
    assert zone.queries["example.test", "A"] == 2
