import json
import stat

import pytest

from tests.support.identity import Identity
from trunkline.config.places import client_config
from trunkline.upstream.oauth.login import LoginFolder
from trunkline.util.files import write_atomically


def test_a_login_is_stored_privately_and_no_token_is_printed(identity, config, log_in):
    printed = log_in(config)

    folder = LoginFolder("docs", identity.url).path
    assert f"Logged in to docs. The login is kept in {folder}" in printed
    [access], [refresh] = identity.access_tokens, identity.refresh_tokens
    assert access not in printed
    assert refresh not in printed
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_a_declined_login_is_no_login(identity, config, log_in):
    identity.person = None
    assert "access was denied in the browser" in log_in(config, status=1)
    assert not LoginFolder("docs", identity.url).mark_of_success.exists()


def test_a_server_without_registration_gets_another_remedy(log_in):
    with Identity(registration=False) as closed:
        assert '"Authorization": "Bearer' in log_in({"mcpServers": {"docs": {"url": closed.url}}}, status=1)


def test_a_server_that_is_down_is_reported(identity, config, log_in):
    identity.stop()
    assert f"A request to {identity.url.removesuffix('/mcp')} failed" in log_in(config, status=1)


def test_a_server_of_an_installed_client_gets_the_whole_command(config, log_in):
    write_atomically(client_config("cursor"), json.dumps(config).encode())
    write_atomically(client_config("zed"), b"damaged")
    assert "run `trunkline login docs --config cursor`." in log_in({"mcpServers": {}}, status=2)


def test_a_damaged_store_is_named(identity, config, log_in):
    folder = LoginFolder("docs", identity.url).path
    folder.mkdir(parents=True)
    (folder / "oauth.sqlite3").write_text("not a database" * 100)
    assert f"Repair or delete {folder}" in log_in(config, status=1)


@pytest.mark.parametrize(
    ("name", "entry", "settings", "told"),
    [
        ("dogs", {}, {}, "no remote server called 'docs'. Choose one of: dogs."),
        ("docs", {"command": "server"}, {}, "no remote server called 'docs'"),
        ("docs", {"headers": {"authorization": "Bearer x"}}, {}, "its own Authorization header"),
        ("docs", {"url": "http://ann:pw@127.0.0.1/mcp"}, {}, "a user in its URL"),
        ("docs", {"headers": {"X-Team": "${UNSET_TEAM}"}}, {}, "UNSET_TEAM"),
        ("docs", {"scope": "user"}, {"auth": {"keys": "keys.json"}}, '"scope": "shared"'),
    ],
)
def test_a_login_that_would_go_unused_is_refused(identity, log_in, name, entry, settings, told):
    assert told in log_in({"mcpServers": {name: {"url": identity.url, **entry}}, **settings}, status=2)
    assert not identity.access_tokens
