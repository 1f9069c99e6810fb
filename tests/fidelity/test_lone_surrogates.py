"""Half of a surrogate pair is relayed as it came, and is U+FFFD wherever the gateway reads it."""

import json
import random
import re

import pytest

from tests.support.clients import connect
from tests.support.clients_transports import Failure
from tests.support.gateway import trunkline
from tests.support.scripted import entry
from trunkline.protocol import headers, wire
from trunkline.protocol.plain import from_plain

HALF = "\ud83d"
MARKER = re.compile(r"(\x7f|\\x7f|\\u007f)[0-9a-f]")


def test_text_reads_alike_with_markers_and_without_wherever_it_is_cut():
    chance = random.Random(1)
    for _ in range(500):
        text = "".join(chance.choices([HALF, "a", "d83d", "é", "😀", "\x7f", "\\"], k=chance.randrange(80)))
        most = chance.choice([None, chance.randrange(80)])
        expected = text.replace(HALF, "\ufffd")[:most]
        assert wire.readable(wire.text_of(from_plain(text)), most) == expected
        assert wire.readable(text, most) == expected
    assert wire.readable(wire.text_of(from_plain(float("nan")))) == "NaN"


def test_a_header_names_it_as_a_browser_would_encode_it():
    params = {"name": from_plain(f"a{HALF}")}
    described = headers.describe("tools/call", params)
    assert headers.unwrap(described["Mcp-Name"].encode()) == "a\ufffd"
    sent = {name.lower().encode(): value.encode() for name, value in described.items()}
    headers.check_description({**sent, b"mcp-protocol-version": b"v"}, "v", "tools/call", params)


@pytest.mark.anyio
async def test_no_marker_shows_in_errors_programs_logs_or_the_audit_trail(gateways, tmp_path):
    audit, env = tmp_path / "audit.jsonl", {"TRUNKLINE_HOME": str(tmp_path / "home")}
    config = {"discovery": "code", "audit": str(audit), "mcpServers": {"a": entry()}}
    gateway, said = gateways.stdio(config, "--log-level", "debug", env=env), []
    # Names are cut at these lengths, and some cut falls on each character of a marker.
    names = ["x" * (cut - back) + HALF + "x" * 9 for cut in (200, 2048) for back in range(1, 32)]
    async with connect(gateway) as client:
        assert await client.report("run_code", code=f"len('a{HALF}b')") == "3"
        for name in [HALF, *names]:
            with pytest.raises(Failure) as failure:
                await client.call("call_tool", {"name": name})
            said.append(str(failure.value))
    gateway.stop()
    assert "Unknown tool: \ufffd." in said[0]
    lines = [json.loads(line) for line in audit.read_text().splitlines()]
    assert len(lines) == len(said) + 1
    assert lines[1]["name"] == HALF
    logs = trunkline("logs", env=env).stdout
    assert "\ufffd" in logs
    assert not MARKER.search("\n".join([*said, gateway.log, logs, audit.read_text()]))
