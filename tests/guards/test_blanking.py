"""What is blanked, in which forms, and what is left as it came."""

import json
import random
import re
import string
import time
from contextlib import suppress
from urllib.parse import quote, quote_plus

import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.config.errors import ConfigError
from trunkline.config.launch.credentials import find_credentials
from trunkline.config.launch.prepare import prepare
from trunkline.config.load import config_from
from trunkline.config.redact_patterns import compile_pattern
from trunkline.core.blanking import Blanker
from trunkline.core.prefilter import prefilters_of
from trunkline.protocol import envelope
from trunkline.protocol.wire import encode
from trunkline.util.turns import Turns

SECRET = 'p4ss/w0rd+é "q" & \\more=1'
KEY = "sk9Live4Key0123456789abcdef"


def fields(text):
    return envelope.parse(b'{"jsonrpc":"2.0","id":1,"result":%b}' % text.encode()).result


async def blanked(result, credentials=(SECRET, KEY), patterns=()):
    text = result if isinstance(result, str) else json.dumps(result)
    return json.loads(encode(await Blanker(credentials, patterns).blank(fields(text), Turns())))


def saying(text):
    return {"content": [{"type": "text", "text": text}]}


FORMS = {
    "plain": SECRET,
    "json": json.dumps(SECRET)[1:-1],
    "json as PHP writes it": json.dumps(SECRET, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    "json twice": json.dumps(json.dumps(SECRET)[1:-1])[1:-1],
    "every character escaped": "".join(f"\\u{ord(each):04X}" for each in KEY),
    "url": quote(SECRET, safe=""),
    "url, with its slashes": quote(SECRET),
    "url in lower case": re.sub("%..", lambda found: found[0].lower(), quote(SECRET, safe="")),
    "url twice": quote(quote(SECRET, safe=""), safe=""),
    "form": quote_plus(SECRET),
}


@pytest.mark.anyio
@pytest.mark.parametrize("padding", [0, 65_510, 3_000_000])
async def test_a_credential_is_blanked_in_every_form(padding):
    for name, form in FORMS.items():
        before = "\\" * (padding % 7) + "." * padding
        assert await blanked(saying(f"{before}<{form}>")) == saying(f"{before}<***>"), name


@pytest.mark.anyio
async def test_base64_numbers_and_what_steers_the_protocol_are_left_alone():
    image = {"type": "image", "mimeType": "image/png", "data": f"AAA{KEY}AA"}
    blob = {"type": "resource", "resource": {"uri": "a:1", "blob": f"AAA{KEY}AA"}}
    result = {"content": [image, blob, {"type": "text", "text": "text"}], "requestState": KEY}
    result["structuredContent"] = {"data": KEY, KEY: [10**30], "type": "image"}
    after = await blanked(result, patterns=("text|image",))
    assert after["content"] == [image, blob, {"type": "text", "text": "***"}] and after["requestState"] == KEY
    assert after["structuredContent"] == {"data": "***", "***": [10**30], "type": "***"}
    assert (await blanked('{"a": NaN, "b": "\\ud800 %s"}' % KEY))["b"] == "\ud800 ***"  # noqa: UP031


TEXTS = st.lists(st.sampled_from([KEY, "tk-12", "\n", '"', "\\", "é", "n", " ", "7", "."])).map(
    lambda parts: "".join(parts).replace(".", "." * 30_000)
)
VALUES = st.recursive(
    TEXTS | st.integers(), lambda each: st.lists(each) | st.tuples(each).map(lambda one: {"k": one[0]})
)


@pytest.mark.anyio
@settings(max_examples=60, derandomize=True, deadline=None)
@given(VALUES, st.sampled_from([r"\btk-\d+", r"^7+$", r'"\s', "[7n]{3}", r"é\d+"]), st.booleans())
async def test_the_result_is_that_of_blanking_each_decoded_text(value, pattern, ascii_only):
    def expected(each):
        if isinstance(each, str):
            spans = [found.span() for one in (KEY, pattern) for found in re.finditer(one, each, re.M | re.A)]
            for start, end in sorted(spans, reverse=True):
                each = f"{each[:start]}***{each[end:]}"
            return each
        if isinstance(each, dict):
            return {key: expected(inner) for key, inner in each.items()}
        return list(map(expected, each)) if isinstance(each, list) else each

    text = json.dumps({"structuredContent": value}, ensure_ascii=ascii_only)
    assert await blanked(text, (KEY,), (pattern,)) == {"structuredContent": expected(value)}


PIECES = r"""\d 7 a b k - \. . [a-] [ab] [^a] \x61 \141 \w \s \S \b ^ $ é / [/+a] \pL [[:alpha:]] \n " \\
    { ] [$] ( ) ) (?: (?i: (?P<n> | ? * + +? {2} {3} {2,} {1,2} {0,1} {0} {,2} (?i)"""
ENCODINGS = [
    str,
    json.dumps,
    lambda text: json.dumps(text, ensure_ascii=False).replace("/", "\\/").replace("+", "\\u002B"),
]


def test_every_match_of_a_pattern_passes_a_prefilter_in_every_encoding():
    chance, selective = random.Random(1), 0
    for _ in range(4000):
        pieces = chance.choices(PIECES.split(), k=chance.randint(1, 6))
        pattern = chance.choice(["", "", "(?i)"]) + "".join(pieces)
        with suppress(re2.error):
            expression = compile_pattern(pattern)
            prefilters = prefilters_of(pattern)
            selective += not any(each.passes(b"~") for each in prefilters)
            text = "".join(chance.choices('aaabbABk\u212a-.177 é/+\n"\\{]$', k=150)).encode()
            for match in {each.group().decode(errors="ignore") for each in expression.finditer(text)}:
                for encoded in (encoding(match).encode() for encoding in ENCODINGS):
                    assert any(each.passes(encoded) for each in prefilters), (pattern, encoded)
    assert selective > 1000


@pytest.mark.parametrize(
    ("pattern", "match"),
    [
        ("[a-f]{32}", "abcdef" * 5 + "ab"),
        (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "123e4567-e89b-12d3-a456-426614174000"),
        ("[A-Za-z0-9+/]{40}", "Ab1/+" * 8),
        (r"(?:\d[ -]?){13,16}", "4111 1111 1111 1111"),
        (r"(?i)password=\S+", "PassWord=a"),
        (r"ghp_\w+|\d{3}-\d{2}-\d{4}", "078-05-1120"),
    ],
)
def test_a_pattern_is_not_run_over_ordinary_text(pattern, match):
    ordinary = json.dumps(saying('On 2026-01-02, "Ada" added 1,024 faded beads/decals.\n' * 3)).encode()
    prefilters = prefilters_of(pattern)
    assert not any(each.passes(ordinary) for each in prefilters)
    for place in range(20, 40):
        assert any(each.passes(ordinary[:place] + match.encode() + ordinary) for each in prefilters)


@pytest.mark.anyio
async def test_a_pattern_does_not_meet_what_stands_in_for_nan_or_a_lone_surrogate():
    after = await blanked('{"x": [Infinity, "ab \\ud800 cd"]}', (), ("[0-9a-f]{2}",))
    assert after == {"x": [float("inf"), "*** \ud800 ***"]}


@pytest.mark.anyio
@pytest.mark.parametrize("pattern", ["(a+)+b", "a*b|a"])
async def test_no_pattern_takes_more_than_linear_time(pattern):
    began = time.process_time()
    await blanked(saying("a" * 500_000), (), (pattern,))
    assert time.process_time() - began < 5


@pytest.mark.parametrize("pattern", [r"(a)\1", "(?<=a)b", "a*", "("])
def test_an_unfit_pattern_is_refused(pattern):
    with pytest.raises(ConfigError, match="redact"):
        config_from({"redact": [pattern]})


def credentials_of(**env):
    entry = {"command": "python3", "env": env}
    server = config_from({"auth": {"keys": "keys.json"}, "mcpServers": {"a": entry | {"scope": "user"}}})
    return {each for each in prepare(server.servers["a"], "ada").credentials if len(each) >= 16}


@pytest.mark.parametrize(
    "template",
    [
        "postgres://${user}:${DBPW}@db.example/orders",
        "https://api.example/${user}/mcp?key=${DBPW}",
        "user=${user} password=${header:X-Password:-correct-horse-battery}",
    ],
)
def test_the_operators_credential_counts_in_a_setting_that_names_the_caller(monkeypatch, template):
    monkeypatch.setenv("DBPW", "correct-horse-battery")
    assert credentials_of(PLACE=template) == {"correct-horse-battery"}


def test_the_names_of_what_a_server_works_on_are_no_credentials():
    names = {
        "SONAR_PROJECT_KEY": "com.example.billing-service",
        "CONFLUENCE_SPACE_KEY": "EngineeringHandbook",
        "SECRET_MANAGER_PROJECT": "acme-production-analytics",
        "GOOGLE_APPLICATION_CREDENTIALS": "service-account.json",
        "TOKEN_ISSUER": "login.example.com",
        "AZURE_STORAGE_ACCOUNT": "acmeproductionlogs2024",
        "NOTION_DATABASE": "1f2e3d4c5b6a79881f2e3d4c5b6a7988",
        "DATABASE_URL": "postgres://db.example/analyticswarehouse2024",
        "WALLET_ADDRESS": "0x742d35Cc6634C0532925a3b844Bc454e4438f44e",
    }
    assert credentials_of(**names) == set()
    secrets = {"OPENAI_PROJECT_KEY": KEY, "PASSWORD_DB": "correct horse battery"}
    assert credentials_of(**secrets) == set(secrets.values())


@pytest.mark.parametrize(
    "setting",
    [
        "AUTH=client_credentials",
        "AUTH=authorization_code",
        "MYSQL_AUTH=caching_sha2_password",
        "SNOWFLAKE_AUTH=username_password_mfa",
        "AUTHORIZATION=personal-access-token",
        "AZURE_TOKEN_CREDENTIALS=DefaultAzureCredential",
        "CREDENTIALS=application default",
        "KAFKA_AUTH=SASL_SCRAM_SHA_512",
        "TOKEN_GRANT=urn:ietf:params:oauth:grant-type:jwt-bearer",
        "TOKEN_ENV_VAR=GITHUB_PERSONAL_ACCESS_TOKEN",
        "SECRET_BACKEND=hashicorp_vault_kv2",
        "API_KEY_LOCATION=query_string_parameter",
        "S3_OBJECT_KEY=reports/2026/summary.parquet",
        "GROUP_KEY=internationalization",
        "CONNECTION=server=db;auth=ActiveDirectoryInteractive",
        "PLACE=https://api.example/mcp?auth=client_credentials",
    ],
)
def test_a_choice_under_a_name_like_a_credentials_is_no_credential(setting):
    name, value = setting.split("=", 1)
    assert credentials_of(**{name: value}) == set()
    assert not find_credentials([], [f"--{name.lower().replace('_', '-')}", value], {})


@pytest.mark.parametrize(
    "setting",
    [
        *(f"{name}=client_credentials" for name in ("PASSWORD", "AUTH_TOKEN", "CLIENT_SECRET", "API_KEY")),
        *(f"{name}=correct-horse-battery" for name in ("KEY", "REDIS_AUTH", "CREDENTIALS", "TOKEN_PROD")),
        "PASSWORD_SOURCE=correct-horse-battery",
        "AUTH=my-secret-password",
        "AUTH=secret-access-token",
        "AUTH=purple client banana tree",
        "NEO4J_AUTH=service/default-password",
        "AUTH=client_credentials_8f3a91c2",
        "SECRET_KEY_BASE=correcthorsebatterystaple",
        "OBJECT_KEY=qZxWvTnRmKpLjHgFdSaY",
        f"TOKEN_SOURCE={KEY}",
    ],
)
def test_a_passphrase_stays_a_credential(setting):
    name, value = setting.split("=", 1)
    assert credentials_of(**{name: value}) == {value}


def test_random_keys_count_under_every_doubtful_name():
    chance = random.Random(1)
    for alphabet in (string.hexdigits[:16], string.ascii_letters + string.digits, string.ascii_letters):
        for key in ("".join(chance.choices(alphabet, k=32)) for _ in range(300)):
            assert key in find_credentials([("AUTH", key)], [], {})
            assert key.isalpha() or key in find_credentials([("TOKEN_SOURCE", key)], [], {})


def test_only_credentials_count(monkeypatch, tmp_path):
    monkeypatch.setenv("REGION", "europe-north-eastern-1")
    monkeypatch.setenv("MY_TOKEN", "plainwordsfromavariable")
    env = {
        "API_KEY": "correct horse battery",
        "DATABASE_URL": "postgres://app:s3cret%2Fpassword-16@db.example/orders_of_the_year",
        "TOKENIZER_MODEL": "sentence-transformers",
        "KEYBOARD": "international-extended",
        "AUTH_URL": "https://login.example.com/authorize",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "account.json"),
        "DATABASE_ID": "0123456789abcdef0123456789abcdef",
        "PLACE": "${REGION}",
        "OTHER": "${MY_TOKEN}",
        "MINE_TOKEN": "${header:X-Mine}",
    }
    args = ["--api-key", "flagged-value-of-16", "@modelcontextprotocol/server-memory", KEY]
    headers = {"Authorization": "Bearer the-operators-bearer", "Accept": "application/json"}
    entry = {
        "command": "python3",
        "args": args,
        "env": env,
        "url": "http://127.0.0.1:1/mcp",
        "headers": headers,
    }
    server = config_from({"mcpServers": {"a": entry}}).servers["a"]
    assert (
        set(prepare(server, None, {"x-mine": "correct horse battery"}).credentials)
        == set(prepare(server, None, {"x-mine": "the-callers-own-0123456789abcdef"}).credentials)
        == {
            *(
                "correct horse battery",
                "s3cret%2Fpassword-16",
                "s3cret/password-16",
                "plainwordsfromavariable",
            ),
            *("flagged-value-of-16", KEY, "the-operators-bearer"),
        }
    )


@pytest.mark.parametrize(
    ("top", "own", "auth", "patterns"),
    [
        (None, None, None, None),
        (None, None, "none", None),
        (None, None, {"keys": "k"}, ()),
        (["a"], ["b"], None, ("a", "b")),
        (None, True, None, ()),
        (["a"], False, {"keys": "k"}, None),
        (False, None, {"keys": "k"}, None),
        (False, ["b"], None, ("b",)),
    ],
)
def test_auth_or_the_key_turns_blanking_on(top, own, auth, patterns):
    servers = {"a": {"command": "x", "scope": "user", "redact": own}}
    assert config_from({"mcpServers": servers, "redact": top, "auth": auth}).servers["a"].patterns == patterns
