"""The tools that the conformance suite calls. Each works in both eras."""

import json

from tests.support.scripted_request import Refusal
from tests.support.scripted_tools import ROOTS, text

# One red pixel, and two samples of silence.
_PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
_WAV = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQIAAACAgA=="
IMAGE = {"type": "image", "mimeType": "image/png", "data": _PNG}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": _WAV}
STRING = {"type": "string"}

TOOLS = {}


def add(name, function, schema=None, tasks=None):
    listed = {"name": name, "description": name, "inputSchema": {"type": "object", **(schema or {})}}
    TOOLS[name] = (function, listed | ({"execution": {"taskSupport": tasks}} if tasks else {}))


def tool(tasks=None, **properties):
    return lambda function: add(function.__name__, function, {"properties": properties}, tasks)


def words(content):
    return {"type": "text", "text": content}


def embedded(uri, content, kind="text/plain"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": kind, "text": content}}


def form(message, **fields):
    """A field is its schema, or the name of its type if it is required."""
    required = [name for name, field in fields.items() if isinstance(field, str)]
    properties = fields | {name: {"type": fields[name]} for name in required}
    schema = {"type": "object", "properties": properties, "required": required}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def sample(prompt):
    params = {"messages": [{"role": "user", "content": words(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


def returns(name, *blocks, **more):
    add(name, lambda _, /, **__: {"content": blocks, **more})


def asks(name, *rounds, heading="Answers"):
    add(name, lambda request: text(f"{heading}: {json.dumps([request.ask(one) for one in rounds])}"))


def choices(*titles):
    return [{"const": f"value{number}", "title": title} for number, title in enumerate(titles, 1)]


returns("test_simple_text", words("This is a simple text response for testing."))
returns("test_image_content", IMAGE)
returns("test_audio_content", AUDIO)
returns(
    "test_embedded_resource", embedded("test://embedded-resource", "This is an embedded resource content.")
)
returns(
    "test_multiple_content_types",
    words("Multiple content types test:"),
    IMAGE,
    embedded("test://mixed-content-resource", '{"test":"data","value":123}', "application/json"),
)
returns("test_error_handling", words("This tool intentionally returns an error for testing"), isError=True)

NAME = {"user_name": form("What is your name?", name="string")}
CONFIRM = {"confirm": form("Please confirm", ok="boolean")}
OPTIONS = {**STRING, "enum": ["option1", "option2", "option3"]}
DEFAULTS = form(
    "Please check these",
    name={**STRING, "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={**STRING, "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    "Please choose",
    untitledSingle=OPTIONS,
    titledSingle={**STRING, "oneOf": choices("First Option", "Second Option", "Third Option")},
    legacyEnum={
        **STRING,
        "enum": ["opt1", "opt2", "opt3"],
        "enumNames": ["Option One", "Option Two", "Option Three"],
    },
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={
        "type": "array",
        "items": {"anyOf": choices("First Choice", "Second Choice", "Third Choice")},
    },
)
asks("test_elicitation_sep1034_defaults", {"defaults": DEFAULTS}, heading="Elicitation completed")
asks("test_elicitation_sep1330_enums", {"enums": ENUMS}, heading="Elicitation completed")
asks("test_missing_capability", {"sample": sample("Say anything")})
asks("test_streaming_elicitation", NAME)
asks("test_input_required_result_elicitation", NAME, heading="Hello")
asks("test_input_required_result_sampling", {"capital_question": sample("What is the capital of France?")})
asks("test_input_required_result_list_roots", {"client_roots": ROOTS})
asks("test_input_required_result_request_state", CONFIRM, heading="state-ok")
asks("test_input_required_result_tampered_state", CONFIRM)
asks(
    "test_input_required_result_multiple_inputs",
    {**NAME, "greeting": sample("Generate a greeting"), "client_roots": ROOTS},
)
asks(
    "test_input_required_result_multi_round",
    {"step1": form("Step 1: What is your name?", name="string")},
    {"step2": form("Step 2: What is your favorite color?", color="string")},
)


@tool()
def test_input_required_result_capabilities(request):
    possible = {"elicitation": NAME["user_name"], "sampling": sample("Say anything")}
    questions = {name: question for name, question in possible.items() if name in request.capabilities}
    return text(json.dumps(request.ask(questions)))


@tool(prompt=STRING)
def test_sampling(request, prompt):
    return text("LLM response: " + request.ask({"sample": sample(prompt)})["sample"]["content"]["text"])


@tool(message=STRING)
def test_elicitation(request, message):
    answers = request.ask({"user": form(message, username="string", email="string")})
    return text("User response: " + json.dumps(answers["user"]))


def log_three_times(request):
    for line in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        request.log("info", line)
        request.sleep(0.05)
    return text("Logged")


add("test_tool_with_logging", log_three_times)
add("test_logging_tool", log_three_times)


@tool()
def test_tool_with_progress(request):
    for progress in (0, 50, 100):
        request.progress(progress, total=100)
        request.sleep(0.05)
    return text("Done")


def change(kind):
    def announce(request):
        request.server.announce_list(kind)
        return text("Announced")

    return announce


add("test_trigger_tool_change", change("tools"))
add("test_trigger_prompt_change", change("prompts"))


@tool()
def test_reconnection(request):
    request.sleep(0.1)
    return text("Done")


@tool(region={**STRING, "x-mcp-header": "Region"})
def test_custom_header(_, region=None):
    return text(f"Region: {region}")


add(
    "json_schema_2020_12_tool",
    lambda _, /, **arguments: text(json.dumps(arguments)),
    {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {
            "address": {
                "$anchor": "addressDef",
                "type": "object",
                "properties": {"street": STRING, "city": STRING},
            }
        },
        "properties": {
            **dict.fromkeys(("name", "phone", "email"), STRING),
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {**STRING, "enum": ["phone", "email"]},
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
)


@tool(name=STRING)
def greet(_, name="world"):
    return text(f"Hello, {name}!")


def job(support):
    def register(work):
        def start(request, /, **arguments):
            return request.server.tasks.start(
                request, lambda: work(request, **arguments), support == "required"
            )

        add(work.__name__, start, tasks=support)

    return register


@job("optional")
def slow_compute(request, seconds=0, **_):
    # The suite asks for a minute when it means to cancel, which only a task can be.
    request.sleep(seconds if request.task else 0)
    return text("Computed")


@job("required")
def failing_job(request):
    request.sleep(0.2)
    return {**text("The job failed"), "isError": True}


@job("optional")
def protocol_error_job(_):
    raise Refusal(-32603, "The job broke")


@job("optional")
def confirm_delete(request, **_):
    return text(json.dumps(request.ask(CONFIRM)))


@job("optional")
def multi_input(request):
    return text(json.dumps(request.ask(NAME | CONFIRM)))


@tool(tasks="required")
def test_tool_with_task(request):
    answers = request.ask(NAME)
    return request.server.tasks.start(request, lambda: text(json.dumps(answers)), required=True)
