"""What the scripted server offers. Tools that report something put it in `structuredContent` and as text."""

import json
import os
import sys

from tests.support.scripted_request import LEVELS, Refusal

FORM = {
    "method": "elicitation/create",
    "params": {
        "message": "Who is there?",
        "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}},
    },
}
URL = {
    "method": "elicitation/create",
    "params": {"mode": "url", "message": "Please sign in", "url": "https://example.com/sign-in"},
}
SAMPLING = {
    "method": "sampling/createMessage",
    "params": {
        "messages": [{"role": "user", "content": {"type": "text", "text": "Say hello"}}],
        "maxTokens": 9,
    },
}
ROOTS = {"method": "roots/list", "params": {}}
QUESTIONS = {"form": FORM, "url": URL, "sampling": SAMPLING, "roots": ROOTS}

TOOLS = {}


def tool(properties=None, **fields):
    def register(function):
        schema = {"type": "object", "properties": properties or {}}
        listed = {"name": function.__name__, "description": function.__doc__, "inputSchema": schema}
        TOOLS[function.__name__] = (function, {**listed, **fields})
        return function

    return register


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def report(value):
    return {**text(json.dumps(value)), "structuredContent": value}


@tool(annotations={"readOnlyHint": True})
def echo(request, /, **arguments):
    """Report the arguments."""
    return report(arguments)


@tool()
def reply(request, result=None, error=None, raw=None):
    """Answer with this result, this JSON-RPC error, or this JSON text as the result."""
    if error:
        raise Refusal(**error)
    return raw.encode() if raw else result


@tool({"region": {"type": "string", "x-mcp-header": "Region"}})
def inspect(request, /, env=(), **_):
    """Report the request as it arrived, the process, and the named environment variables."""
    seen = {name: getattr(request, name) for name in ("id", "params", "revision", "capabilities", "headers")}
    process = {"label": request.server.options.label, "pid": os.getpid(), "cwd": os.getcwd()}
    return report({**seen, **process, "env": {name: os.environ.get(name) for name in env}})


@tool(annotations={"readOnlyHint": True})
def count(request, /, **_):
    """Report how often this process has run this tool."""
    with request.server.changed:
        request.server.note("counted")
        return report({"count": request.server.events.count("counted")})


@tool()
def big(request, size, character="x", seconds=0):
    """Return so many characters, after so many seconds."""
    request.sleep(seconds)
    return text(character * size)


@tool()
def ask(request, kind="form", rounds=None, check=True, gate=None):
    """Ask one question (form, url, sampling, roots), or rounds of {key: question}, and report the answers.

    With `check` off, it asks even a client that lacks the capability. With a `gate`, it waits there first.
    """
    if gate:
        wait(request, gate)
    if rounds is None:
        return report({"answer": request.ask({"question": QUESTIONS[kind]}, check)["question"]})
    return report({"answers": [request.ask(questions, check) for questions in rounds]})


@tool()
def sign_in(request, account):
    """Fail once for each account, asking for a visit to a URL in the way of the request's era."""
    if request.modern:
        request.ask({"visit": URL})
    elif f"sent {account} to sign in" not in request.server.events:
        request.server.note(f"sent {account} to sign in")
        raise Refusal(
            -32042, "Sign in first", {"elicitations": [{**URL["params"], "elicitationId": account}]}
        )
    return text(f"{account} is signed in")


@tool()
def progress(request, steps=3, pause=0, gate=None, kind=None):
    """Report progress from 1 to `steps`; then ask a question of `kind` or wait at `gate`, if given."""
    for step in range(1, steps + 1):
        request.sleep(pause)
        request.progress(step, total=steps, message=f"step {step}")
    if kind:
        ask(request, kind)
    return wait(request, gate) if gate else text("done")


@tool()
def log(request, data="note", levels=LEVELS, gate=None):
    """Log `data` at each level; then wait at `gate`, if given."""
    for level in levels:
        request.log(level, data)
    return wait(request, gate) if gate else text("done")


@tool()
def notify(request, method, params):
    """Send any notification, as part of this call."""
    request.notify(method, params)
    return text("done")


@tool()
def wait(request, gate="never"):
    """Wait until `release` opens the gate. Notes "waiting at GATE", and "cancelled at GATE" if it is."""
    request.server.note(f"waiting at {gate}")
    try:
        request.wait(lambda: f"released {gate}" in request.server.events)
    finally:
        if request.cancelled:
            request.server.note(f"cancelled at {gate}")
    return text(f"passed {gate}")


@tool()
def release(request, gate):
    """Open a gate for good."""
    request.server.note(f"released {gate}")
    return text("done")


@tool()
def until(request, event=None, times=1, watched=None, unwatched=None):
    """Return once the server has noted an event so many times, or a URI has subscribers, or has none."""
    server = request.server
    if event:
        request.wait(lambda: server.events.count(event) >= times)
    else:
        request.wait(lambda: watched in server.watched() if watched else unwatched not in server.watched())
    return report({"events": list(server.events)})


@tool()
def sleep(request, seconds):
    """Answer after a while. Notes "asleep" and "awake"."""
    request.server.note("asleep")
    request.sleep(seconds)
    request.server.note("awake")
    return text("done")


@tool()
def crash(request, code=1, stderr=""):
    """End the process without an answer."""
    print(stderr, file=sys.stderr, flush=True)
    os._exit(code)


@tool()
def add(request, name, kind="tools", fields=None, quietly=False):
    """List one more of the tools, prompts or resources, in place of any of that name, and announce it."""
    extra = {
        "tools": {"inputSchema": {"type": "object"}},
        "prompts": {},
        "resources": {"uri": f"note://{name}"},
    }
    others = [item for item in request.server.lists[kind] if item["name"] != name]
    request.server.lists[kind] = [*others, {"name": name, **extra[kind], **(fields or {})}]
    if not quietly:
        request.server.announce_list(kind)
    return text("done")


@tool()
def touch(request, uri, part=""):
    """Tell a resource's subscribers that it, or a part of it, has changed."""
    request.server.announce(
        "notifications/resources/updated", {"uri": uri + part}, "resourceSubscriptions", uri
    )
    return text("done")


@tool(execution={"taskSupport": "optional"})
def job(request, tool="echo", arguments=None):
    """Run another tool, as a task if the client allows it."""
    return request.server.tasks.start(request, lambda: TOOLS[tool][0](request, **arguments or {}))


@tool(execution={"taskSupport": "required"})
def task_only(request):
    """Run only as a task."""
    return request.server.tasks.start(request, lambda: text("done"), required=True)


def call_tool(request):
    name = request.params["name"]
    if name in TOOLS:
        return TOOLS[name][0](request, **request.params.get("arguments") or {})
    if any(
        isinstance(listed, dict) and listed.get("name") == name for listed in request.server.lists["tools"]
    ):
        return inspect(request)
    raise Refusal(-32602, f"Unknown tool: {name}")


def get_prompt(request):
    """A prompt shows its `content` argument as a block, or else the request. `kind` makes it ask first."""
    arguments = request.params.get("arguments") or {}
    shown = ask(request, arguments["kind"]) if "kind" in arguments else inspect(request)
    block = json.loads(arguments["content"]) if "content" in arguments else shown["content"][0]
    return {"messages": [{"role": "user", "content": block}]}


def read_resource(request):
    """Any URI can be read, unless it has "missing" in it. One that ends in "/ask" asks first."""
    uri = request.params["uri"]
    if "missing" in uri:
        raise Refusal(-32602 if request.modern else -32002, "Resource not found", {"uri": uri})
    if uri.endswith("/ask"):
        return {"contents": [{"uri": uri, "text": json.dumps(request.ask({"question": FORM})["question"])}]}
    return {"contents": [{"uri": uri, "text": f"{request.server.options.label} read {uri}"}]}


def complete(request):
    ref = request.params["ref"]
    if "missing" in ref.get("uri", ""):
        raise Refusal(-32602, "Resource not found", {"uri": ref["uri"]})
    return {"completion": {"values": [ref.get("name") or ref["uri"], request.params["argument"]["value"]]}}


def get_skill(request):
    for skill in request.server.lists["skills"]:
        if skill["uri"] == request.params["uri"]:
            return {"skill": skill}
    raise Refusal(-32602, "No such skill", {"uri": request.params["uri"]})


def read_directory(request):
    uris = [file["uri"] for skill in request.server.lists["skills"] for file in skill["resources"]]
    inside = [uri.rpartition("/") for uri in uris if uri.rpartition("/")[0] == request.params["uri"]]
    return {"resources": [{"uri": "".join(parts), "name": parts[2]} for parts in inside]}


def offer(server):
    server.lists["tools"] += [listed for _, listed in TOOLS.values()]
    server.lists["prompts"].append({"name": "greet", "arguments": [{"name": "content"}, {"name": "kind"}]})
    server.lists["resources"].append({"name": "first", "uri": "note://first"})
    server.lists["resourceTemplates"].append({"name": "by id", "uriTemplate": "note://items/{id}"})
    if server.options.catalog:
        with open(server.options.catalog, "rb") as file:
            for kind, items in json.load(file).items():
                server.lists[kind] += items
    server.handlers |= {
        "tools/call": call_tool,
        "prompts/get": get_prompt,
        "resources/read": read_resource,
        "completion/complete": complete,
        "skills/get": get_skill,
        "resources/directory/read": read_directory,
    }
