"""What clients insist on in a listed item. Most of them reject a whole list for one field that is off.

A default only marks a field as optional. It does not admit null, which the TypeScript SDK rejects.
"""

from functools import cache
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Raw, Struct, structs
from msgspec.json import Decoder

from trunkline.protocol.wire import Fields, fields_of, freeze, is_object, items_of, read_as, value_of

_MOMENT = r"\A\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)\Z"
# Without one of these an item would be used wrongly, so it goes only if it says nothing.
_ESSENTIAL = {"inputSchema", "type", "properties", "arguments"}


class _Icon(Struct, rename="camel"):
    """An item's icon."""

    src: str
    mime_type: str = ""
    sizes: list[str] = []
    theme: Literal["light", "dark"] = "light"


class _Named(Struct, rename="camel", kw_only=True):
    """Anything with a name, a title and a description."""

    name: str
    title: str = ""
    description: str = ""


class _Item(_Named, kw_only=True):
    """What every listed item may have."""

    icons: list[_Icon] = []
    meta: dict[str, Raw] = msgspec.field(default={}, name="_meta")


class _Schema(Struct, frozen=True):
    """The top level of a tool's input schema."""

    dialect: str = msgspec.field(default="", name="$schema")
    type: Literal["object"] | None = None
    properties: dict[str, Raw] = {}
    required: list[str] = []


class _Hints(Struct, rename="camel", frozen=True):
    """A tool's annotations."""

    title: str = ""
    read_only_hint: bool = False
    destructive_hint: bool = True
    idempotent_hint: bool = False
    open_world_hint: bool = True


class _Execution(Struct, rename="camel", frozen=True):
    """Whether a tool can run as a task."""

    task_support: Literal["forbidden", "optional", "required"] = "forbidden"


class Tool(_Item, kw_only=True):
    """A listed tool."""

    input_schema: _Schema = _Schema()
    output_schema: dict[str, Raw] = {}
    annotations: _Hints = _Hints()
    execution: _Execution = _Execution()


class _Argument(_Named, kw_only=True):
    """One of a prompt's arguments."""

    required: bool = False


class _Prompt(_Item, kw_only=True):
    """A listed prompt."""

    arguments: list[_Argument] = []


class _Annotations(Struct, rename="camel", frozen=True):
    """A resource's annotations."""

    audience: list[Literal["user", "assistant"]] = []
    priority: Annotated[float, Meta(ge=0, le=1)] = 0
    last_modified: Annotated[str, Meta(pattern=_MOMENT)] = ""


class _Readable(_Item, kw_only=True):
    """What resources and templates have in common."""

    mime_type: str = ""
    annotations: _Annotations = _Annotations()


class _Resource(_Readable, kw_only=True):
    """A listed resource."""

    uri: str
    size: int = 0


class _Template(_Readable, kw_only=True):
    """A listed resource template."""

    uri_template: str


# For each kind: the key that identifies an item, and its shape.
SHAPES: dict[str, tuple[str, Decoder[Any]]] = {
    "tools": ("name", Decoder(Tool)),
    "prompts": ("name", Decoder(_Prompt)),
    "resources": ("uri", Decoder(_Resource)),
    "resourceTemplates": ("uriTemplate", Decoder(_Template)),
}


def conform(raw: Raw, shape: Decoder[Any]) -> tuple[Fields, Any, list[str]]:
    """Return an item without the optional fields that are off, the same as `shape`, and what that lost.

    Raises `msgspec.DecodeError` or `RecursionError` for an item that is of no use even so.
    """
    lost: list[str] = []
    try:
        return fields_of(raw), shape.decode(raw), lost
    except msgspec.ValidationError:
        item = _trim(raw, shape.type, lost)
        return fields_of(item), shape.decode(freeze(item)), lost


def _trim(value: Any, shape: Any, lost: list[str]) -> Any:
    if get_args(shape) and (items := items_of(value)):
        return [_trim(item, get_args(shape)[0], lost) for item in items]
    if not (isinstance(shape, type) and issubclass(shape, Struct) and is_object(value)):
        return value
    fields = fields_of(value)
    for key, decoder in _optional(shape).items():
        if key not in fields or read_as(decoder, fields[key]) is not None:
            continue
        fields[key] = _trim(fields[key], decoder.type, lost)
        if read_as(decoder, fields[key]) is not None:
            continue
        # PHP writes an empty object as an empty array.
        if value_of(fields[key]) in (None, []):
            del fields[key]
        elif key not in _ESSENTIAL:
            del fields[key]
            lost.append(key)
    return fields


@cache
def _optional(shape: type[Struct]) -> dict[str, Decoder[Any]]:
    return {each.encode_name: Decoder(each.type) for each in structs.fields(shape) if not each.required}
