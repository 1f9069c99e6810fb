"""No restriction that someone wrote is passed over in silence, and no URI's secret is written down."""

import asyncio
import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from tests.robustness.watch import logged, works
from tests.support.clients import LEGACY, MODERN, Failure, connect
from tests.support.clock import advance, movable
from tests.support.gateway import trunkline
from tests.support.scripted import entry
from tests.team.crew import Team
from trunkline.observe.masking import mask_credentials

pytestmark = pytest.mark.anyio


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path, {"a": entry(scope="shared")})


def edit_key(team, user, **fields):
    document = json.loads(team.keys_path.read_text())
    next(key for key in document["keys"] if key["user"] == user).update(fields)
    draft = team.keys_path.with_suffix(".new")
    draft.write_text(json.dumps(document))
    draft.replace(team.keys_path)


async def gets_in(gateway, headers):
    try:
        async with connect(gateway, MODERN, headers=headers):
            return True
    except Failure as refusal:
        assert refusal.status == 401
        return False


async def test_a_key_is_refused_if_it_has_expired_or_has_a_field_that_is_not_understood(gateways, team):
    refused = [
        {"expires": "2020-01-01T00:00:00Z"},
        {"expires": "2020-01-01"},
        {"expires": "soon"},
        {"expires": 1},
        {"expiresAt": "2999-01-01T00:00:00Z"},
        {"disabled": True},
        {"ips": ["192.0.2.1"]},
    ]
    accepted = [{}, {"expires": "2999-01-01T00:00:00+02:00"}, {"expires": None}, {"comment": "laptop"}]
    keys = []
    for number, fields in enumerate(refused + accepted):
        keys.append(team.join(f"user-{number}"))
        edit_key(team, f"user-{number}", **fields)
    # The commands write the file anew, and must drop nothing from it.
    assert trunkline("key", "add", "late", "--role", "dev", "--config", team.path).returncode == 0
    gateway = gateways.http(team.path)
    assert [await gets_in(gateway, key) for key in keys] == [False] * len(refused) + [True] * len(accepted)
    await logged(gateway, 'user-5 in.*"disabled" is unknown')
    listed = trunkline("key", "list", "--config", team.path).stdout
    assert "expired" in listed and '"ips" is unknown' in listed


async def test_a_key_that_expires_ends_its_open_streams(gateways, team, tmp_path):
    ada = team.join("ada")
    gateway = gateways.http(team.path, env=movable(tmp_path))
    async with connect(gateway, MODERN, headers=ada) as client:
        listening, _ = await client.listen(toolsListChanged=True)
        edit_key(team, "ada", expires=(datetime.now(UTC) + timedelta(minutes=10)).isoformat())
        advance(gateway, 1)
        assert await client.names() and not listening.done()
        advance(gateway, 600)
        with pytest.raises(Failure, match="expired"):
            await asyncio.wait_for(listening, 30)


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_editing_a_keys_roles_tells_that_users_clients(gateways, team, revision):
    team.change(roles={"dev": {"allow": ["*"]}, "guest": {"allow": ["a__echo"]}})
    ada, bob = team.join("ada"), team.join("bob")
    gateway = gateways.http(team.path)
    async with connect(gateway, revision, headers=ada) as edited, connect(gateway, headers=bob) as other:
        assert len(await edited.names()) > 1
        await edited.watch_lists()
        edited.notifications.clear(), other.notifications.clear()
        edit_key(team, "ada", roles=["guest"])
        await edited.notified("notifications/tools/list_changed")
        assert await edited.names() == ["a__echo"]
        assert not other.notifications


def server(**keys):
    return {"mcpServers": {"s": {"command": "python3", **keys}}}


@pytest.mark.parametrize(
    ("written", "named"),
    [
        (server(confrim=["delete"]), "s.confrim"),
        (server(arguments={"*": {"required": "a"}}), "s.arguments"),
        (server(pinned=True), "s.pinned"),
        (server(sandbox={"netwrk": False}), "s.sandbox.netwrk"),
        (server(sandbx=True), "s.sandbx"),
        (server(allowedTools=["a"]), "s.allowedTools"),
        (server(blocked_tools=["a"]), "s.blocked_tools"),
        ({"defaults": {"readOnly": True}}, "defaults.readOnly"),
        ({"plugins": ["policy:guard"]}, "plugins"),
        ({"ipAllowlist": ["192.0.2.1"]}, "ipAllowlist"),
        ({"roles": {"dev": {"allow": ["*"], "until": "2020"}}}, "roles.dev.until"),
        ({"auth": {"keys": "k.json", "networks": []}}, "auth.networks"),
        ({"limits": {"callsPerDay": 1}}, "limits.callsPerDay"),
        ({"tls": {"cert": "c", "key": "k", "clientCa": "ca"}}, "tls.clientCa"),
        ('{"roles": {"dev": {"deny": ["a__*"]}, "dev": {"allow": ["*"]}}}', '"dev" is written twice'),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_restriction_that_would_not_hold_stops_the_start(tmp_path, written, named):
    (tmp_path / "c.json").write_text(written if isinstance(written, str) else json.dumps(written))
    done = trunkline("serve", "--config", tmp_path / "c.json", input="")
    assert done.returncode == 2 and named in done.stderr


async def test_keys_that_clients_write_are_harmless_and_logged(gateways):
    theirs = {"alwaysAllow": [], "autoApprove": ["a"], "trust": True, "description": "x", "sandbox": False}
    gateway = gateways.stdio({"mcpServers": {"a": entry(**theirs)}, "globalShortcut": ""})
    async with connect(gateway) as client:
        assert await works(client, "a__echo")
    await logged(gateway, "unknown keys are ignored: alwaysAllow")


async def test_a_restriction_holds_at_once_beside_a_change_that_needs_a_restart(gateways, team):
    gateway = gateways.http(team.path)
    async with connect(gateway, headers=team.join("ada")) as client:
        assert "a__echo" in await client.names()
        team.change(tls={"cert": "c.pem", "key": "k.pem"}, roles={"dev": {"allow": ["a__count"]}})
        await logged(gateway, "needs a restart")
        await logged(gateway, "Applied the new config")
        assert await client.names() == ["a__count"]


async def test_an_edit_is_applied_once_the_folder_that_it_names_exists(gateways, team, tmp_path):
    gateway = gateways.http(team.path)
    team.change(audit="logs/audit.jsonl")
    await logged(gateway, "Keeping the running config.*not even a new restriction")
    (tmp_path / "logs").mkdir()
    await logged(gateway, "Applied the new config")


URIS = {
    "https://b.example/k?X-Amz-Expires=60&X-Amz-Signature=SECRET": "https://b.example/k?X-Amz-Expires=60&X-Amz-Signature=***",
    "https://b.example/k?sv=2024&sig=SECRET%2B%3D&sp=r": "https://b.example/k?sv=2024&sig=***&sp=r",
    "https://b.example/#access_token=SECRET&a=b": "https://b.example/#access_token=***&a=b",
    "db://app:SECRET@host/t?apiKey=SECRET": "db://***@host/t?apiKey=***",
    "note://x?t=SECRETabcdefgh0123456789": "note://x?t=***",
    "note://x?next=%2F%3Ftoken%3DSECRET": "note://x?next=%2F%3Ftoken%3D***",
    "git://r?ref=0123456789abcdef0123456789abcdef&author=ada": None,
}


async def test_secrets_in_uris_reach_neither_the_audit_file_nor_the_log(gateways, team):
    team.change(audit={"path": "audit.jsonl", "arguments": True, "results": True})
    gateway = gateways.http(team.path)
    async with connect(gateway, headers=team.join("ada")) as client:
        for uri in URIS:
            await asyncio.gather(client.read(uri), return_exceptions=True)
        await client.call("a__echo", {"uris": list(URIS)})
        await client.call("a__crash", {"stderr": " ".join(URIS)})
    lines = await team.audited(len(URIS) + 2)
    assert [line["name"] for line in lines[: len(URIS)]] == [masked or uri for uri, masked in URIS.items()]
    await logged(gateway, "X-Amz-Expires")
    assert "SECRET" not in team.audit_path.read_text() + gateway.log


def test_masking_leaves_json_valid_however_it_is_escaped():
    chance = random.Random(1)
    pieces = [
        "?token=",
        "&sig=",
        "://",
        "@",
        "\\",
        '"',
        "/",
        "é",
        "\n",
        "&",
        "=",
        "a",
        " ",
        "😀",
        "%3F",
        "eyJ",
        ".",
    ]
    for _ in range(5000):
        value = ["".join(chance.choices(pieces, k=8)), "x?a=1&token=SECRET/é"]
        text = json.dumps(value, ensure_ascii=chance.random() < 0.5)
        if chance.random() < 0.5:
            text = text.replace("&", "\\u0026").replace("/", "\\/")
        assert json.loads(mask_credentials(text))[1] == "x?a=1&token=***"
