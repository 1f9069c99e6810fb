"""Each client's spelling of OAuth settings."""

import pytest

from tests.install.stand_in import install, save, servers_in, uninstall
from trunkline.config.errors import ConfigError
from trunkline.config.launch.prepare import prepare
from trunkline.config.load import config_from, load_config
from trunkline.config.models import OAuthConfig

URL = "https://mcp.example.com/mcp"
METADATA = "https://id.example.com/.well-known/oauth-authorization-server/team"
OURS = {"client_id": "id", "client_secret": "from the variable", "scopes": ("a", "b")}


@pytest.mark.parametrize(
    ("client", "entry", "meant"),
    [
        (
            "claude-code",
            {
                "type": "http",
                "url": URL,
                "oauth": {
                    "clientId": "id",
                    "callbackPort": 8080,
                    "scopes": "a b",
                    "authServerMetadataUrl": METADATA,
                },
            },
            OURS | {"client_secret": None, "callback_port": 8080, "issuer": "https://id.example.com/team"},
        ),
        (
            "cursor",
            {"url": URL, "auth": {"CLIENT_ID": "id", "CLIENT_SECRET": "${env:S}", "scopes": ["a", "b"]}},
            OURS | {"redirect_uri": "http://localhost:8787/callback"},
        ),
        (
            "gemini",
            {
                "httpUrl": URL,
                "oauth": {"enabled": True, "clientId": "id", "clientSecret": "$S", "scopes": ["a", "b"]},
            },
            OURS | {"redirect_uri": "http://localhost:7777/oauth/callback"},
        ),
        (
            "opencode",
            {
                "type": "remote",
                "url": URL,
                "oauth": {"clientId": "id", "clientSecret": "{env:S}", "scope": "a b"},
            },
            OURS | {"redirect_uri": "http://127.0.0.1:19876/mcp/oauth/callback"},
        ),
        ("codex", {"url": URL, "scopes": ["a"], "oauth_resource": URL}, {"scopes": ("a",), "resource": URL}),
    ],
)
def test_a_server_with_oauth_settings_moves_and_comes_back(client, entry, meant, monkeypatch):
    monkeypatch.setenv("S", "from the variable")
    path = save(client, {"a": entry})
    assert prepare(load_config(str(path)).servers["a"]).oauth == OAuthConfig(**meant)

    plan = install(path)

    assert "trunkline login" in " ".join(plan.moves["a"])
    assert prepare(load_config(str(plan.config)).servers["a"]).oauth == OAuthConfig(**meant)
    uninstall(path)
    assert servers_in(client, path) == {"a": entry}


def test_a_setting_that_trunkline_lacks_is_noted_and_keeps_its_server_in_place():
    path = save("gemini", {"a": {"httpUrl": URL, "oauth": {"tokenParamName": "key"}}, "b": {"command": "x"}})
    assert "oauth.tokenParamName" in load_config(str(path)).notes[-1]
    assert "oauth.tokenParamName" in install(path).stays["a"]


@pytest.mark.parametrize(
    ("oauth", "told"),
    [
        ({"grant": "password"}, "oauth.grant"),
        ({"grant": "client-credentials", "clientId": "id"}, "clientSecret"),
        ({"grant": "jwt-bearer"}, "assertion"),
        ({"grant": "token-exchange"}, "auth.signIn"),
        ({"clientSecret": "x"}, "clientId"),
        ({"issuer": "${header:X-Issuer}"}, "a caller may not choose"),
    ],
)
def test_settings_that_cannot_work_are_refused(oauth, told):
    with pytest.raises(ConfigError, match=told):
        config_from({"mcpServers": {"a": {"url": URL, "oauth": oauth}}})
