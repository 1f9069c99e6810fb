"""What the test server says, shared with the checks that expect it."""

from functools import cache

from msgspec import Raw, json

MODERN = "2026-07-28"
LEGACY = "2025-11-25"
NOTE = "A short note, as a resource."
SUBJECTS = ["invoice", "branch", "ticket", "calendar", "dashboard", "cluster", "message", "playlist"]


@cache
def records(size: int) -> Raw:
    """Return about `size` bytes of JSON in many small objects, as a query would give."""
    row = b'{"id":%d,"name":"customer %d","tags":["new","west"],"score":0.25,"open":true}'
    rows = (row % (n, n) for n in range(10**6, 10**6 + size // (len(row) + 11)))
    return Raw(b'{"rows":[%b]}' % b",".join(rows))


@cache
def prose(size: int) -> Raw:
    """Return about `size` bytes of JSON in one string, as a file would give."""
    line = b'One line of a long file, with \\"quotes\\" in it and a line break at its end.\\n'
    return Raw(b'"%b"' % (line * (size // len(line))))


def tools(count: int) -> Raw:
    """Return a list of tools. All of them behave like the first, `echo`."""
    schema = {
        "type": "object",
        "properties": {
            "token": {"type": "string", "description": "Text that comes back in the reply."},
            "records": {"type": "integer", "description": "Bytes of structured content to add."},
            "prose": {"type": "integer", "description": "Bytes of text to add."},
            "padding": {"type": "string", "description": "Text whose checksum comes back."},
            "gather": {"type": "integer", "description": "Reply once this many calls are waiting."},
        },
        "required": ["token"],
    }
    described = {"echo": "Answer with the token."}
    for n in range(1, count):
        subject = SUBJECTS[n % len(SUBJECTS)]
        described[f"find_{subject}_{n}"] = f"Find a {subject} in archive{n} and return its fields."
    listed = [
        {"name": name, "description": text, "inputSchema": schema, "annotations": {"readOnlyHint": True}}
        for name, text in described.items()
    ]
    return Raw(json.encode(listed))


def description(operations: int, base_url: str) -> dict[str, object]:
    """Return the OpenAPI description of the REST service. Only the first operation, `echo`, is served."""
    token = {"name": "token", "in": "path", "required": True, "schema": {"type": "string"}}
    reply = {"application/json": {"schema": {"$ref": "#/components/schemas/Reply"}}}
    shared = {"parameters": [token], "responses": {"200": {"description": "The token.", "content": reply}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "bench", "version": "1"},
        "servers": [{"url": base_url}],
        "paths": {
            f"/{tool['name']}/{{token}}": {
                "get": {"operationId": tool["name"], "summary": tool["description"], **shared}
            }
            for tool in json.decode(tools(operations))
        },
        "components": {"schemas": {"Reply": {"type": "object", "properties": {"token": {"type": "string"}}}}},
    }
