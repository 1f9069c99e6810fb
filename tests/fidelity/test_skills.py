"""The Skills extension, whose URIs are mapped like those of any resource."""

import pytest
from mcp.extensions.skills import types

from tests.fidelity.rig import CLIENTS, ERAS, catalog, start, with_users
from tests.support.clients import META, Failure, connect
from tests.support.scripted import MODERN, entry

pytestmark = pytest.mark.anyio


def skill(name, tag=""):
    uris = [f"{tag}skill://{name}/{file}" for file in ("SKILL.md", "notes.txt")]
    files = [{"uri": uri, "digest": "sha256:" + "0" * 64, "size": 1} for uri in uris]
    return {"uri": uris[0], "frontmatter": {"name": name, "description": "Use skill://x"}, "resources": files}


@pytest.fixture
def skills(tmp_path):
    return catalog(tmp_path, skills=[skill("one"), skill("two")])


@pytest.mark.parametrize("who", CLIENTS)
async def test_the_skills_of_all_servers_can_be_listed_and_read(gateways, skills, who):
    servers = {
        era: entry(ERAS[era], label=era, catalog=skills, page_size=1, endless_pages=True) for era in ERAS
    }
    gateway, revision = start(gateways, who, {**servers, "plain": entry()})
    async with connect(gateway, revision) as client:
        listed = await client.request("skills/list")
        got = await client.request("skills/get", {"uri": "legacy+skill://two/SKILL.md"})
        folder = await client.request("resources/directory/read", {"uri": "modern+skill://one"})
        [notes] = await client.read(folder["resources"][1]["uri"])
        with pytest.raises(Failure) as failure:
            await client.request("skills/get", {"uri": "modern+skill://three/SKILL.md"})

    assert listed["skills"] == [skill(name, f"{era}+") for era in ERAS for name in ("one", "two")]
    assert got["skill"] == skill("two", "legacy+")
    assert notes["text"] == "modern read skill://one/notes.txt"
    assert failure.value.data == {"uri": "modern+skill://three/SKILL.md"}
    # The SDK checks that a skill's name and files agree with its URI.
    types.ListSkillsResult.model_validate(listed)
    types.validate_directory_result(
        "modern+skill://one", types.ReadResourceDirectoryResult.model_validate(folder)
    )


async def test_a_role_hides_skills_and_their_files(gateways, skills):
    servers = {"a": entry(catalog=skills, scope="shared")}
    gateway, ada, _ = with_users(gateways, servers, deny=["a__skill://two/*", "a__*/notes.txt"])
    async with connect(gateway, MODERN, headers=ada) as client:
        [only] = (await client.request("skills/list"))["skills"]
        folder = await client.request("resources/directory/read", {"uri": "a+skill://one"})
        with pytest.raises(Failure):
            await client.request("skills/get", {"uri": "a+skill://two/SKILL.md"})

        assert (await client.request("server/discover"))["capabilities"]["extensions"][META + "skills"] == {
            "directoryRead": True
        }
        for files in (only["resources"], folder["resources"]):
            assert [file["uri"] for file in files] == ["a+skill://one/SKILL.md"]
