from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.access.roles import Rules, misspelled_rules, principal_of
from trunkline.config.models import Config, RoleConfig, ServerConfig
from trunkline.protocol.names import expose_uri

SERVERS = ["git", "git__admin", "files", "web", "docs [prod]"]


def allows(allow, deny, server, original, exposed=None):
    return Rules(allow, deny, SERVERS).allows(server, original, exposed or expose_uri(server, original))


@pytest.mark.parametrize(
    ("allow", "deny", "server", "name", "exposed", "verdict"),
    [
        ([], [], "git", "log", "git__log", False),
        (["git__*"], [], "git", "log", "git__log", True),
        (["git__*"], [], "files", "log", "files__log", False),
        (["git__log"], [], "git", "log_all", "git__log_all", False),
        (["git__log"], [], "git", "LOG", "git__LOG", False),
        (["git__pu[sl][hl]"], [], "git", "pull", "git__pull", True),
        (["git__l?g"], [], "git", "log", "git__log", True),
        (["*__read_*"], [], "files", "read_file", "files__read_file", True),
        (["*read*"], [], "files", "read_file", "files__read_file", True),
        (["*"], ["git__reset"], "git", "reset", "git__reset", False),
        # Renaming neither grants nor hides anything.
        (["*"], ["git__reset"], "git", "reset", "undo", False),
        (["*"], ["undo"], "git", "reset", "undo", False),
        (["git__log"], [], "git", "reset", "git__log", False),
        (["files__*"], [], "git", "reset", "files__reset", False),
        # A server's name is never taken for the start of another's.
        (["git__*"], [], "git__admin", "drop", "git__admin__drop", False),
        (["git__admin__*"], [], "git__admin", "drop", "git__admin__drop", True),
        (["git__admin__*"], [], "git", "admin__drop", "git__admin__drop", False),
        (["git__*"], [], "git", "a__b", "git__a__b", True),
        (["*__search"], [], "files", "file:///secret__search", "files+file:///secret__search", False),
        (["docs [prod]__*"], [], "docs [prod]", "find", "docs_prod__find_1", True),
        (["*"], ["docs [prod]__edit"], "docs [prod]", "edit", "docs_prod__edit_1", False),
    ],
)
def test_a_verdict(allow, deny, server, name, exposed, verdict):
    assert allows(allow, deny, server, name, exposed) is verdict


@pytest.mark.parametrize("rule", ["files__file:///secret/*", "files+file:///secret/*", "*/secret/*"])
@pytest.mark.parametrize(
    "uri",
    [
        "file:///secret/a",
        "file:///secret",
        "file:///public/../secret/a",
        "file:///public/%2e%2E/secret/a",
        "file:///public/%252e%252e%252fsecret/a",
        "file:///public/.\t./secret/a",
        "file:///public\\..\\secret\\a",
        "file:///./secret/a",
        "file:////secret//a",
        "file:/secret/a",
        "file://secret/a",
        "file://localhost/secret/a",
        "FILE:///Secret/a",
        "file:///%73ecret/a",
        "file:///secret%2Fa",
        "file:///se\ncret/a",
        " file:///secret/a",
        "file:///secret/" + "a" * 10_000,
    ],
    ids=lambda uri: uri[:50],
)
def test_a_denied_folder_is_denied_however_it_is_spelled(rule, uri):
    assert not allows(["*"], [rule], "files", uri)
    assert allows(["*"], [rule], "files", "file:///secretary/a..b")


@pytest.mark.parametrize(
    "uri",
    [
        "https://wiki.example/pay day?x=1",
        "https://wiki.example/pay%20day#top",
        "https://wiki.example/pay%20day/",
        "https://wiki.example:443/pay%20day",
        "https://me@WIKI.example./pay%20day",
    ],
)
def test_a_denied_page_is_denied_however_it_is_spelled(uri):
    deny = ["web__https://wiki.example/pay%20day"]
    assert not allows(["*"], deny, "web", uri)
    assert allows(["*"], deny, "web", uri.replace("day", "days"))


def test_a_denied_uri_may_hold_two_underscores():
    deny = ["files+file:///app/__private__/*"]
    assert not allows(["*"], deny, "files", "file:///app/__private__/a")
    assert not allows(["*"], deny, "files", "file:///app/x/../__private__/a")


@settings(derandomize=True, deadline=None, database=None)
@given(st.data())
def test_no_mix_of_spellings_reaches_a_denied_file(data):
    def respell(letter):
        if letter == "/":
            return data.draw(st.sampled_from(["/", "//", "/./", "\\", "%2f", "/x/../"]))
        escaped = f"%{ord(letter):02x}"
        return data.draw(st.sampled_from([letter, letter.upper(), escaped, quote(escaped), letter + "\t"]))

    uri = "file://" + "".join(map(respell, "/etc/app/key.pem")) + data.draw(st.sampled_from(["", "?a", "#a"]))
    assert not allows(["*"], ["files__file:///etc/app/key.pem"], "files", uri)


@pytest.mark.parametrize(
    ("rule", "uri", "verdict"),
    [
        ("files__file:///public/*", "file:///public/a%20b?page=2", True),
        ("files__file:///public/*", "file:///public/{name}", True),
        ("files__file:///public/*", "file:///{path}", False),
        ("files__file:///public/*", "file:///public/../secret", False),
        ("files__file:///public/*", "file:///public/%2e%2e", False),
        ("files__*.md", "file:///key.pem#.md", False),
        ("files__*.md", "file:///key.pem?.md", False),
        ("files__*.md", "file:///key.pem%00.md", False),
        ("files__db://rows?table=*", "db://rows?table=a", True),
        ("files__*", "file:///a/../b", True),
    ],
)
def test_an_allowed_uri_cannot_lead_elsewhere(rule, uri, verdict):
    assert allows([rule], ["git__reset"], "files", uri) is verdict


@pytest.mark.parametrize(
    ("allow", "deny", "reached"),
    [
        ([], [], []),
        (["git__log"], [], ["git"]),
        (["git__admin__*"], [], ["git__admin"]),
        (["git*"], [], ["git", "git__admin"]),
        (["git"], [], []),
        (["*__log"], ["files__*", "web*", "git__log_*"], ["git", "git__admin", "docs [prod]"]),
        (["*"], ["*"], []),
    ],
)
def test_which_servers_are_reached(allow, deny, reached):
    assert [server for server in SERVERS if Rules(allow, deny, SERVERS).reaches(server)] == reached


def test_roles_add_up_and_a_deny_in_any_of_them_wins():
    config = Config(
        roles={
            "dev": RoleConfig(allow=("git__*",), rate="10/second"),
            "batch": RoleConfig(allow=("files__*",), rate="6000/minute"),
            "guest": RoleConfig(deny=("git__push",)),
            "ops": RoleConfig(allow=("*",), admin=True),
        }
    )
    ada = principal_of("ada", ["dev", "batch", "guest", "undefined"], config)
    assert [ada.rules.allows(s, n, n) for s, n in [("git", "log"), ("files", "a"), ("git", "push")]] == [
        1,
        1,
        0,
    ]
    assert (ada.rate, ada.admin) == ((6000, 60), False)
    assert principal_of("bob", ["guest", "batch", "dev"], config).rules is ada.rules
    assert principal_of("eve", ["ops"], config).rules is None
    assert not principal_of("eve", ["ops", "guest"], config).rules.allows("git", "push", "push")
    assert not principal_of("eve", [], config).rules.reaches("git")


def test_a_rule_that_names_no_server_is_pointed_out():
    role = RoleConfig(
        allow=("*", "github__*", "git*", "gh__*", "github"),
        deny=("github__push", "gh__push", "gh+repo://secret/*", "*push", "gihub__push", "push"),
    )
    config = Config(servers={"github": ServerConfig(name="github", prefix="gh")}, roles={"dev": role})
    assert [text.split('"')[1] for text in misspelled_rules(config)] == [
        "gh__*",
        "github",
        "gihub__push",
        "push",
    ]
