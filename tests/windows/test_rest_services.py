"""A REST service's description under Windows paths."""

import json

import pytest

from tests.support.clients import connect
from tests.support.oauth_server import OAuthServer

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("is_absolute", [False, True])
async def test_a_description_in_several_files_in_a_folder_with_odd_characters(
    gateways, tmp_path, is_absolute
):
    (folder := tmp_path / "My APIs #1 é 100%" / "parts").mkdir(parents=True)
    (folder / "item one.yaml").write_text("get: {operationId: read}\n")
    paths = {"/.well-known/oauth-authorization-server": {"$ref": "parts/item one.yaml"}}
    (path := folder.parent / "api.json").write_text(
        json.dumps({"openapi": "3.1.0", "paths": paths}), "utf-16"
    )
    with OAuthServer() as service:
        written = path if is_absolute else path.relative_to(tmp_path)
        entry = {"openapi": str(written), "baseUrl": service.issuer}
        async with connect(gateways.stdio({"mcpServers": {"api": entry}})) as client:
            assert json.loads(await client.report("api__read"))["issuer"] == service.issuer
