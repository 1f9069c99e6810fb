"""Rewrites what a newer server says for an older client: only what that client would reject."""

import secrets
from typing import Any, Literal

from msgspec import Raw, Struct, json

from trunkline.protocol.questions import CapabilityMissing
from trunkline.protocol.revisions import MODERN
from trunkline.protocol.wire import Fields, encode, fields_of, is_object, items_of, read_as, text_of, value_of

_AUDIO = "2025-03-26"
_LINKS = _STRUCTURE = _ELICITATION = "2025-06-18"
_RICH_QUESTIONS = "2025-11-25"
_LARGEST_SQUEEZED = 2**21


class _LegacySchema(Struct):
    """The shape that legacy clients require of a tool's schema."""

    type: Literal["object"]
    properties: dict[str, Raw] = {}
    required: list[str] = []


_legacy_schema = json.Decoder(_LegacySchema)


def downgrade_tool(tool: Fields) -> Fields:
    """Return a tool as a legacy client can take it: each schema describes an object, by objects."""
    for key in tool.keys() & {"inputSchema", "outputSchema"}:
        schema = read_as(_legacy_schema, tool[key])
        if schema is None:
            tool = {other: value for other, value in tool.items() if other != key}
        elif not all(map(is_object, schema.properties.values())):
            properties = {name: _as_object(each) for name, each in schema.properties.items()}
            tool = {**tool, key: {**fields_of(tool[key]), "properties": properties}}
    return tool


def _as_object(schema: Raw) -> Any:
    """JSON Schema has `true` for "anything" and `false` for "nothing"."""
    if is_object(schema):
        return schema
    return {"not": {}} if value_of(schema) is False else {}


def may_need_downgrade(result: Fields, target: str) -> bool:
    """Tell whether it matters which revision a result is in."""
    return target < _LINKS or ("structuredContent" in result and target != MODERN)


def downgrade_result(result: Fields, source: str, target: str) -> None:
    """Adapt a tool's or a prompt's result in place."""
    if target >= source:
        return
    if "structuredContent" in result:
        _downgrade_structure(result, source, target)
    if target < _LINKS:
        if blocks := items_of(result.get("content")):
            result["content"] = [_block(block, target) for block in blocks]
        if messages := items_of(result.get("messages")):
            result["messages"] = [_message(message, target) for message in messages]


def _downgrade_structure(result: Fields, source: str, target: str) -> None:
    structure = result["structuredContent"]
    rejected = source == MODERN and not is_object(structure)
    if not rejected and target >= _STRUCTURE:
        return
    blocks = items_of(result.get("content"))
    texts = [text_of(block.get("text")) for block in map(fields_of, blocks) if "text" in block]
    if rejected:
        del result["structuredContent"]
    elif texts:
        return
    as_json = encode(structure).decode()
    if not _is_said_already(as_json, [text or "" for text in texts]):
        result["content"] = [*blocks, {"type": "text", "text": as_json}]


def _is_said_already(as_json: str, texts: list[str]) -> bool:
    # Ignoring white space takes too long for large texts, where a miss only repeats the value.
    is_large = len(as_json) + sum(map(len, texts)) > _LARGEST_SQUEEZED
    wanted, *said = (as_json, *texts) if is_large else map(_squeeze, (as_json, *texts))
    return wanted in said or wanted[1:-1] in said


def _squeeze(text: str) -> str:
    return "".join(text.split())


def _message(message: Any, target: str) -> Any:
    fields = fields_of(message)
    return {**fields, "content": _block(fields["content"], target)} if "content" in fields else message


def _block(block: Any, target: str) -> Any:
    fields = fields_of(block)
    kind = text_of(fields.get("type"))
    kept = {key: fields[key] for key in ("annotations", "_meta") if key in fields}
    if kind == "resource_link":
        text = f"{text_of(fields.get('name')) or 'Resource'}: {text_of(fields.get('uri'))}"
        return {"type": "text", "text": text, **kept}
    if kind == "audio" and target < _AUDIO:
        audio = {"uri": "audio://inline", "mimeType": fields.get("mimeType"), "blob": fields.get("data")}
        return {"type": "resource", "resource": audio, **kept}
    return block


def downgrade_question(method: str, params: Fields, source: str, target: str) -> Fields:
    """Return a question as a client of revision `target` can take it, or raise the server's refusal."""
    params = dict(params)
    if method == "elicitation/create" and text_of(params.get("mode")) == "url":
        if target == MODERN:
            params.pop("elicitationId", None)
        elif target < _RICH_QUESTIONS:
            raise CapabilityMissing("url elicitation")
        else:
            params.setdefault("elicitationId", secrets.token_hex(16))
    elif target >= min(source, _RICH_QUESTIONS):
        pass
    elif method == "elicitation/create":
        if target < _ELICITATION:
            raise CapabilityMissing("elicitation")
        schema = fields_of(params.get("requestedSchema"))
        schema["properties"] = {
            key: _form_field(item) for key, item in fields_of(schema.get("properties")).items()
        }
        params["requestedSchema"] = schema
    elif method == "sampling/createMessage":
        known = ("text", "image", "audio") if target >= _AUDIO else ("text", "image")
        for message in items_of(params.get("messages")):
            kind = text_of(fields_of(fields_of(message).get("content")).get("type"))
            if kind not in known:
                raise CapabilityMissing(f"sampling with {kind or 'several blocks'} in a message")
    return params


def _form_field(item: Any) -> Any:
    fields = fields_of(item)
    if text_of(fields.get("type")) == "array":
        raise CapabilityMissing("elicitation with several choices")
    options = value_of(fields.pop("oneOf", None))
    if not isinstance(options, list) or not all(isinstance(one, dict) and "const" in one for one in options):
        return item
    fields["enum"] = [option["const"] for option in options]
    fields["enumNames"] = [option.get("title", option["const"]) for option in options]
    return fields
