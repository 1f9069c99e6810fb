"""Descriptions as people publish and write them."""

import json
import os
import random

import jsonschema
import jsonschema_rs
import pytest

from tests.openapi.service import make_app
from tests.support.clients import connect
from tests.support.gateway import trunkline
from tests.support.programs import TOOLS, missing
from trunkline.providers.openapi.documents import Unusable
from trunkline.providers.openapi.operations import Service

pytestmark = pytest.mark.anyio

METHODS = {"get", "put", "post", "delete", "options", "head", "patch"}
YAML = """\
openapi: 3.0.3
servers:
  - url: "{address}/any"
    variables: {address: {default: "%s"}}
paths:
  /trees/{id}:
    parameters:
      - {name: id, in: path, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
    post:
      operationId: trees/plant
      parameters:
        - {name: "filter[country]", in: query, schema: {type: string, enum: [NO, on, 2027-01-02]}}
        - {name: Authorization, in: header, schema: {type: string}}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "parts/tree.yaml#/Tree"}}}
      responses: {200: {description: Planted}}
    get: {parameters: [{$ref: "#/nowhere"}]}
    put: {parameters: [{$ref: "http://127.0.0.1:9/other.yaml#/Id"}]}
    delete: {servers: [{url: "https://elsewhere.example"}]}
"""
TREE = """\
Tree:
  required: [name, serial]
  properties:
    serial: {type: string, readOnly: true}
    name: {type: string, nullable: true, pattern: "\\\\p{L}+", required: true, example: Oak}
    branches: {type: array, items: {$ref: "#/Tree"}}
"""


def tools_of(document):
    def unreadable(address):
        raise Unusable("there is none")

    service = Service("file:///api.json", json.dumps(document).encode(), unreadable, ())
    return [json.loads(bytes(tool)) for tool in service.tools], service


def check(tool):
    jsonschema_rs.meta.validate(tool["inputSchema"])
    # This resolves every reference, so the schema stands on its own.
    jsonschema_rs.Draft202012Validator(tool["inputSchema"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_in_several_files_and_what_check_says_of_it(gateways, service, tmp_path, encoding):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "tree.yaml").write_text(TREE)
    (tmp_path / "api.yaml").write_text(YAML % service.url, encoding, newline="\r\n")
    config = gateways.write({"mcpServers": {"api": {"openapi": "api.yaml"}}})
    report = json.loads(trunkline("check", "--json", "--config", config).stdout)["servers"]["api"]
    assert (report["state"], report["tools"]) == ("ready", 1)
    reasons = [
        "GET /trees/{id}: #/nowhere points to nothing",
        "lies elsewhere",
        "DELETE /trees/{id}: it is on",
    ]
    assert all(reason in warning for reason, warning in zip(reasons, report["warnings"], strict=True))
    [tool] = json.loads(trunkline("list", "--json", "--config", config).stdout)["tools"]
    jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])
    branches = {"type": "array", "items": {"$ref": "#/$defs/Tree"}}
    members = {"name": {"type": ["string", "null"]}, "branches": branches}
    assert tool["inputSchema"] == {
        "type": "object",
        "properties": {
            "id": {"type": "integer", "exclusiveMinimum": 0},
            "filter_country": {"type": "string", "enum": ["NO", "on", "2027-01-02"]},
            **members,
        },
        "additionalProperties": False,
        "required": ["id", "name"],
        "$defs": {"Tree": {"properties": members, "required": ["name"]}},
    }
    done = trunkline("call", "api__trees_plant", "id=7", "filter_country=NO", "name=Oak", "--config", config)
    assert json.loads(json.loads(done.stdout)) == {"name": "Oak"}
    assert service.requests[-1][:2] == ("POST", "/any/trees/7?filter%5Bcountry%5D=NO")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "check the path"),
        ('{"swagger": "2.0"}', "convert it to OpenAPI 3"),
        ("openapi: 3.1.0\npaths:\n  - [a\n", "line"),
        ("<html></html>", "it is a web page"),
        ("{}", "no OpenAPI 3 description"),
        ("[" * 200_000, "nest"),
        ('{"openapi": "3.1.0", "servers": [{"url": "/v1"}]}', "set `baseUrl`"),
    ],
    ids=["missing", "swagger", "yaml", "html", "empty", "deep", "relative"],
)
def test_a_description_that_cannot_be_used_says_why(gateways, tmp_path, text, said):
    if text is not None:
        (tmp_path / "api.yaml").write_text(text)
    done = trunkline("check", "--config", gateways.write({"mcpServers": {"api": {"openapi": "api.yaml"}}}))
    assert done.returncode == 1
    assert said in done.stdout


@pytest.mark.parametrize(
    "entry",
    [
        {"openapi": "a.json", "command": "x"},
        {"openapi": "https://${header:X}/a.json"},
        {"url": "https://example.com/mcp", "baseUrl": "https://example.com"},
    ],
)
def test_settings_that_contradict_each_other_are_refused(gateways, entry):
    done = trunkline("check", "--no-start", "--config", gateways.write({"mcpServers": {"api": entry}}))
    assert done.returncode == 2
    assert "openapi" in done.stderr


async def test_an_edited_description_reaches_a_running_gateway(gateways, service, tmp_path):
    def describe(*names):
        paths = {f"/{name}": {"get": {"operationId": name}} for name in names}
        (tmp_path / "draft").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
        os.replace(tmp_path / "draft", tmp_path / "api.json")

    describe("one")
    entry = {"openapi": "api.json", "baseUrl": f"{service.url}/any"}
    async with connect(gateways.stdio({"mcpServers": {"api": entry}})) as client:
        assert await client.names() == ["api__one"]
        describe("one", "two")
        await client.report("api__one")
        await client.notified("notifications/tools/list_changed")
        await client.report("api__two")


@pytest.mark.parametrize(
    "file",
    [
        "@octokit/openapi/generated/api.github.com.json",
        "@readme/oas-examples/3.0/json/star-trek.json",
        "@readme/oas-examples/3.0/json/schema-validation.json",
        "@readme/oas-examples/3.1/json/train-travel.json",
        "@readme/oas-examples/3.1/json/readme.json",
    ],
)
def test_a_published_description_loads_with_valid_schemas(file):
    path = TOOLS / "openapi" / "node_modules" / file
    if not path.exists():
        missing(file)
    document = json.loads(path.read_bytes())
    tools, _ = tools_of(document)
    operations = sum(len(METHODS & item.keys()) for item in document["paths"].values())
    print(file, len(tools), "of", operations)
    assert len({tool["name"] for tool in tools}) >= 0.99 * operations > 0
    for tool in tools:
        check(tool)


def posting(schema, **schemas):
    body = {"content": {"application/json": {"schema": schema}}}
    paths = {"/a": {"post": {"requestBody": body}}}
    [tool], _ = tools_of({"openapi": "3.1.0", "paths": paths, "schemas": schemas})
    check(tool)
    return tool["inputSchema"]


def test_a_schema_accepts_what_the_description_does():
    extended = {"$ref": "#/schemas/Base", "properties": {"b": {"default": float("inf")}}}
    assert posting(extended, Base={"properties": {"a": {}}})["properties"].keys() == {"a", "b"}
    labels = {"properties": {"a": {}}, "patternProperties": {"^x-": {}}, "additionalProperties": False}
    jsonschema.validate({"body": {"x-b": 1}}, posting(labels))


def test_a_tool_does_not_carry_every_schema_of_a_description_in_which_all_are_linked():
    chain = {
        f"S{n}": {"description": "x" * 1000, "properties": {"next": {"$ref": f"#/schemas/S{(n + 1) % 2000}"}}}
        for n in range(2000)
    }
    schema = posting({"$ref": "#/schemas/S0"}, **chain)
    assert len(json.dumps(schema)) < 100_000
    assert schema["$defs"]["S50"] == chain["S50"] | {"properties": {"next": {"$ref": "#/$defs/S51"}}}


def test_a_damaged_description_costs_operations_and_never_a_crash_or_an_invalid_schema():
    sound, chance = json.dumps(make_app().openapi()), random.Random(7)
    junk = [None, True, -1, 1.5, "", "x", "#/", "#/paths", [], [[]], [{}], {}, {"$ref": "#"}, {"$ref": 1}]
    kept = 0
    for _ in range(400):
        document = json.loads(sound)
        for _ in range(6):
            node = document[chance.choice(["paths", "components"])]
            while True:
                key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
                if not isinstance(node[key], dict | list) or not node[key] or chance.random() < 0.15:
                    break
                node = node[key]
            node[key] = json.loads(json.dumps(chance.choice(junk)))
        tools, _ = tools_of(document)
        kept += len(tools)
        for tool in tools:
            jsonschema_rs.meta.validate(tool["inputSchema"])
    assert kept > 2000
