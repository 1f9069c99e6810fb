import asyncio
import json
import os
import select
import stat
from datetime import UTC, datetime

import pytest
from msgspec import Raw

from tests.support.polling import eventually
from tests.team.crew import Team
from trunkline.config.errors import ConfigError
from trunkline.config.models import AuditConfig
from trunkline.observe import audit as audit_module
from trunkline.observe.audit import Audit

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(os.name == "nt", reason="renames open files, uses a FIFO"),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


def record(audit, name, arguments=None, result=None):
    audit.record("ada", "tools/call", name, "git", "ok", 0.0125, False, arguments, result)


def entries(text):
    return [json.loads(line) for line in text.splitlines()]


async def test_a_line_holds_no_payload_unless_asked_to(path):
    audit = Audit(AuditConfig(path=str(path)))
    record(audit, "git__log", Raw(b'{"private": 1}'), {"content": []})
    await eventually(lambda: path.stat().st_size)
    [entry] = entries(path.read_text())
    assert abs(datetime.fromisoformat(entry.pop("time")) - datetime.now(UTC)).total_seconds() < 60
    assert entry == {
        "v": 1,
        "user": "ada",
        "method": "tools/call",
        "name": "git__log",
        "server": "git",
        "outcome": "ok",
        "ms": 12.5,
        "cacheHit": False,
    }
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    audit.close()


def test_whatever_a_caller_sends_stays_within_its_line(path):
    audit = Audit(AuditConfig(path=str(path), arguments=True, results=True))
    record(audit, 'a"\n{"user": "root"}', Raw(b'{\r\n"a":\n"b\\n\xff"}'), {"text": Raw(b'"x"')})
    record(audit, "x" * 1_000_000)
    record(audit, "db+postgres://app:hunter2@host/a@b")
    audit.close()
    first, long, uri = entries(path.read_text())
    assert (first["name"], first["user"]) == ('a"\n{"user": "root"}', "ada")
    assert (first["arguments"], first["result"]) == ({"a": "b\n\ufffd"}, {"text": "x"})
    assert long["name"] == "x" * 2048
    assert uri["name"] == "db+postgres://***@host/a@b"


def test_a_key_or_token_that_a_call_quotes_is_masked(path, tmp_path, provider):
    audit = Audit(AuditConfig(path=str(path), arguments=True, results=True))
    places = ["{}", "Bearer {} ", "first\n{}", "https://host/?next=%3Ft%3D{}&a=b"]
    key = Team(tmp_path).key("ada")
    for text in [place.format(credential) for credential in (key, provider.token()) for place in places]:
        record(audit, text, {"text": text}, {"text": text})
    record(audit, "\t" + key[1:])
    innocent = "tlk_short keyJar.tar.gz " + "eyJ" * 500_000
    record(audit, "git__log", innocent)
    audit.close()
    *lines, escaped, last = entries(path.read_text())
    masked = [place.format(mask) for mask in ("tlk***", "eyJ***") for place in places]
    for line, text in zip(lines, masked, strict=True):
        assert line["name"] == line["arguments"]["text"] == line["result"]["text"] == text
    assert escaped["name"] == "\tlk***"
    assert last["arguments"] == innocent


@pytest.mark.parametrize(
    "rotate",
    [lambda path: path.rename(f"{path}.1"), os.unlink, lambda path: os.truncate(path, 0)],
    ids=["renamed", "deleted", "truncated"],
)
async def test_it_follows_rotation(path, rotate):
    audit = Audit(AuditConfig(path=str(path)))
    record(audit, "before")
    await eventually(lambda: path.stat().st_size)
    rotate(path)
    record(audit, "after")
    audit.close()
    assert [entry["name"] for entry in entries(path.read_text())] == ["after"]


@pytest.mark.parametrize(
    "make_room", [os.unlink, lambda path: os.truncate(path, 0)], ids=["deleted", "truncated"]
)
async def test_it_goes_on_with_whole_lines_once_a_full_file_is_cleared(path, caplog, make_room):
    import resource

    full, allowed = 2**32, resource.getrlimit(resource.RLIMIT_FSIZE)
    audit = Audit(AuditConfig(path=str(path)))
    os.truncate(path, full - 10)
    resource.setrlimit(resource.RLIMIT_FSIZE, (full, allowed[1]))
    try:
        record(audit, "torn")
        await eventually(lambda: "Cannot write the audit file" in caplog.text)
        make_room(path)
        record(audit, "next")
        audit.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, allowed)
    assert [entry["name"] for entry in entries(path.read_text())] == ["torn", "next"]


def test_a_key_at_the_cut_of_a_long_name_is_masked(path, tmp_path):
    key, audit = Team(tmp_path).key("ada"), Audit(AuditConfig(path=str(path)))
    record(audit, key.rjust(audit_module.MAX_NAME_LENGTH + 1, "/"))
    audit.close()
    assert entries(path.read_text())[0]["name"].endswith("/tlk***")


async def test_lines_wait_while_the_file_cannot_be_opened(tmp_path, caplog):
    folder = tmp_path / "logs"
    config = AuditConfig(path=str(folder / "audit.jsonl"))
    with pytest.raises(ConfigError, match="Create its folder"):
        Audit(config)
    folder.mkdir()
    audit = Audit(config)
    folder.rename(tmp_path / "gone")
    record(audit, "kept")
    await eventually(lambda: "Cannot write the audit file" in caplog.text)
    folder.mkdir()
    audit.close()
    assert [entry["name"] for entry in entries((folder / "audit.jsonl").read_text())] == ["kept"]


async def test_a_stalled_disk_stalls_no_call_and_what_is_lost_is_counted(path):
    # A pipe that no one reads takes 64 KiB and then blocks its writer.
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        audit, large = Audit(AuditConfig(path=str(path), arguments=True)), {"x": "word " * 2**15}
        total = 3 * audit_module.MAX_WAITING_BYTES // 2 // len(large["x"])
        for number in range(total):
            record(audit, str(number), large)
            if number == 0:
                await asyncio.to_thread(select.select, [pipe], [], [], 30)
        os.set_blocking(pipe.fileno(), True)
        written, _ = await asyncio.gather(asyncio.to_thread(pipe.read), asyncio.to_thread(audit.close))
    kept = [int(entry["name"]) for entry in entries(written) if "name" in entry]
    dropped = sum(entry.get("dropped", 0) for entry in entries(written))
    assert kept == sorted(kept)
    assert dropped > 0
    assert len(kept) + dropped == total
