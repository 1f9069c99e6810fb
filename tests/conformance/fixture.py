"""The server that the official conformance suite expects, by the names and payloads that it publishes.

    python -m tests.conformance.fixture ['{"revision": "2025-11-25"}']

It needs only the standard library. Its argument holds the scripted server's `Options`.
"""

import json
import re
import sys

from tests.conformance.fixture_tools import IMAGE, TOOLS, embedded, form, words
from tests.support.scripted_request import Refusal
from tests.support.scripted_server import Options, Server

RESOURCES = {
    "test://static-text": {
        "mimeType": "text/plain",
        "text": "This is the content of the static text resource.",
    },
    "test://static-binary": {"mimeType": "image/png", "blob": IMAGE["data"]},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
}


def asking_prompt(request):
    answers = request.ask({"user_context": form("What context should the prompt use?", context="string")})
    return [words(json.dumps(answers))]


# Name: (arguments, the content of each message).
PROMPTS = {
    "test_simple_prompt": ([], lambda _: [words("This is a simple prompt for testing.")]),
    "test_prompt_with_arguments": (
        ["arg1", "arg2"],
        lambda _, arg1, arg2: [words(f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'")],
    ),
    "test_prompt_with_embedded_resource": (
        ["resourceUri"],
        lambda _, resourceUri: [
            embedded(resourceUri, "Embedded resource content for testing."),
            words("Please process the embedded resource above."),
        ],
    ),
    "test_prompt_with_image": ([], lambda _: [IMAGE, words("Please analyze the image above.")]),
    "test_input_required_result_prompt": ([], asking_prompt),
}


def find(table, request):
    if request.params["name"] not in table:
        raise Refusal(-32602, f"Unknown name: {request.params['name']}")
    return table[request.params["name"]]


def call_tool(request):
    function, _ = find(TOOLS, request)
    return function(request, **request.params.get("arguments") or {})


def get_prompt(request):
    _, function = find(PROMPTS, request)
    blocks = function(request, **request.params.get("arguments") or {})
    return {"messages": [{"role": "user", "content": block} for block in blocks]}


def read_resource(request):
    uri = request.params["uri"]
    if uri in RESOURCES:
        return {"contents": [{"uri": uri, **RESOURCES[uri]}]}
    if found := re.fullmatch(r"test://template/([^/]+)/data", uri):
        data = {"id": found[1], "templateTest": True, "data": f"Data for ID: {found[1]}"}
        return {"contents": [{"uri": uri, "mimeType": "application/json", "text": json.dumps(data)}]}
    raise Refusal(-32602 if request.modern else -32002, "Resource not found", {"uri": uri})


def complete(request):
    typed = request.params["argument"]["value"]
    return {"completion": {"values": [word for word in ("paris", "park", "party") if word.startswith(typed)]}}


def offer(server):
    server.lists["tools"] += [listed for _, listed in TOOLS.values()]
    server.lists["prompts"] += [
        {
            "name": name,
            "description": name,
            "arguments": [{"name": one, "required": True} for one in arguments],
        }
        for name, (arguments, _) in PROMPTS.items()
    ]
    server.lists["resources"] += [
        {"uri": uri, "name": uri.removeprefix("test://"), "description": uri, "mimeType": content["mimeType"]}
        for uri, content in RESOURCES.items()
    ]
    server.lists["resourceTemplates"].append({"uriTemplate": "test://template/{id}/data", "name": "template"})
    server.handlers |= {
        "tools/call": call_tool,
        "prompts/get": get_prompt,
        "resources/read": read_resource,
        "completion/complete": complete,
    }


if __name__ == "__main__":
    Server(offer, Options(**json.loads(sys.argv[1]) if sys.argv[1:] else {})).serve()
