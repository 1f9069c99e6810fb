"""What a user is told when a server fails: its own words first, no secrets, and advice that fits."""

import json
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.robustness.remote import remote
from tests.robustness.watch import config, failure
from tests.support.clients import Failure, connect
from tests.support.gateway import trunkline
from tests.support.programs import need
from trunkline.upstream.failure_text import gist_of_output, words_of_body


@pytest.mark.anyio
async def test_advice_fits_the_entry_and_secrets_are_blanked(gateways):
    def quote_everything(to):
        said = f"No entry for {to.path} {to.headers['X-Key']} {to.headers['Authorization']}."
        to.answer(403, json.dumps({"message": said + " more" * 9999}).replace("/", "\\/").encode())

    with remote() as server:
        servers = config(
            bare={"url": server.url},
            headers={"url": server.url, "headers": {"X-Key": "hidden/one"}},
            query={"url": f"{server.url}?key=hidden%2Ftwo"},
            user={"url": server.url.replace("//", "//ada:hidden-three@")},
        )
        advice = ["its entry sends no credentials", "in its `headers`", "in its `url`", "in its `url`"]
        async with connect(gateways.stdio(servers)) as client:
            for name, fitting in zip(servers["mcpServers"], advice, strict=True):
                server.faults.append(quote_everything)
                told = await failure(client, f"{name}__work")
                assert re.search(f"403 Forbidden: No entry for .*{fitting}", told)
                assert len(told) < 800 and "hidden" not in told and "YWRh" not in told


@pytest.mark.anyio
async def test_an_error_for_the_call_is_relayed_unless_it_quotes_a_secret(gateways):
    def refuse(message):
        error = {"code": 7, "message": message}
        return lambda to: to.answer(
            403, json.dumps({"jsonrpc": "2.0", "id": to.message["id"], "error": error}).encode()
        )

    with remote() as server:
        server.faults.extend([refuse("No access"), refuse("No access for hidden-one")])
        async with connect(
            gateways.stdio(config(far={"url": server.url, "headers": {"X-Key": "hidden-one"}}))
        ) as client:
            with pytest.raises(Failure) as relayed:
                await client.call("far__work")
            assert relayed.value.error == {"code": 7, "message": "No access"}
            assert "No access for ***" in await failure(client, "far__work")


def test_an_error_without_an_id_on_stdio_is_shown(gateways):
    refusal = json.dumps(
        {"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": "Licence expired"}}
    )
    path = gateways.write(
        config(odd={"command": sys.executable, "args": ["-c", f"input(); print({refusal!r})"]})
    )
    report = json.loads(trunkline("check", "--config", path, "--json").stdout)["servers"]["odd"]
    assert report["stderr"] == ["Licence expired"]


@pytest.mark.parametrize(
    ("program", "source", "message"),
    [
        (
            "node",
            "const f = (n) => { if (!n) throw new Error('Set API_KEY'); f(n - 1) }; f(30)",
            "Error: Set API_KEY",
        ),
        ("node", "require('absent-module')", "Error: Cannot find module 'absent-module'"),
        ("python3", "def f(n): return f(n - 1) if n else {}['API_KEY']\nf(30)", "KeyError: 'API_KEY'"),
    ],
)
def test_check_shows_the_message_of_a_stack_trace_first(gateways, tmp_path, program, source, message):
    (tmp_path / "server").write_text(source)
    path = gateways.write(config(broken={"command": need(program), "args": [str(tmp_path / "server")]}))
    report = json.loads(trunkline("check", "--config", path, "--json").stdout)["servers"]["broken"]
    assert report["stderr"][0] == message


@pytest.mark.parametrize(
    ("message", "frames"),
    [
        ('Exception in thread "main" java.lang.IllegalStateException: no key', "\tat a.B.c(B.java:1)"),
        ("panic: no key", "goroutine 1 [running]:\nmain.main()\n\t/src/main.go:7 +0x1d"),
        ("MissingKey: no key", "    at f (/src/server.js:1:1)"),
    ],
)
def test_other_stack_traces_give_their_message_first(message, frames):
    gist = gist_of_output(["starting", message, *frames.split("\n") * 30, "goodbye"])
    assert gist[0] == message and "goodbye" in gist and len(gist) <= 10


def test_a_python_trace_leaves_no_heading_without_frames():
    trace = ["Traceback (most recent call last):", '  File "<string>", line 1, in <module>', "KeyError: 'a'"]
    assert gist_of_output(trace) == ["KeyError: 'a'"]


def test_a_login_without_pkce_gets_a_remedy_for_users(gateways):
    def metadata(to):
        documents = {
            "oauth-protected-resource": {"resource": server.url, "authorization_servers": [server.origin]},
            "oauth-authorization-server": {
                "issuer": server.origin,
                "response_types_supported": ["code"],
                **{f"{kind}_endpoint": server.url for kind in ("authorization", "token")},
                "registration_endpoint": f"{server.origin}/register",
            },
        }
        found = [document for name, document in documents.items() if name in to.path]
        to.answer(
            200 if found else 401, json.dumps((found or [{}])[0]).encode(), Content_Type="application/json"
        )

    with remote() as server:
        server.stream = metadata
        path = gateways.write(config(docs={"url": server.url}))
        told = trunkline("login", "docs", "--config", path, env={"BROWSER": "true"}).stderr
    assert "PKCE" in told and '"Authorization": "Bearer' in told and "ServerSettings" not in told


PIECES = [
    b"<",
    b">",
    b"<script",
    b"{",
    b'"a":',
    b"[",
    b"data:",
    b"\n",
    b"\xff",
    b"\\ud800",
    b'"',
    b"&#",
    b"\x1b",
]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, b" secret-key "])), st.integers(1, 300), st.text(max_size=3))
def test_any_body_gives_one_short_line_without_secrets(pieces, times, charset):
    words = words_of_body(b"".join(pieces) * times, ["secret-key"], charset)
    assert len(words) <= 601 and "secret" not in words and not re.search(r"[\x00-\x1f]", words)
    words.encode()
