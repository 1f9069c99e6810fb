"""What clients insist on in a listed item. Most of them reject a whole list for one item that is off."""

from typing import Any, Literal

from msgspec import Raw, Struct
from msgspec.json import Decoder


class _Icon(Struct):
    src: str


class _Item(Struct, rename="camel", kw_only=True):
    name: str
    title: str | None = None
    description: str | None = None
    icons: list[_Icon] | None = None
    _meta: dict[str, Raw] | None = None


class _Schema(Struct):
    type: Literal["object"] | None = None
    properties: dict[str, Raw] | None = None
    required: list[str] | None = None


class _Hints(Struct, rename="camel"):
    title: str | None = None
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None


class _Execution(Struct, rename="camel"):
    task_support: str | None = None


class Tool(_Item, kw_only=True):
    input_schema: _Schema | None = None
    output_schema: dict[str, Raw] | None = None
    annotations: _Hints | None = None
    execution: _Execution | None = None


class _Argument(Struct):
    name: str
    description: str | None = None
    required: bool | None = None


class _Prompt(_Item, kw_only=True):
    arguments: list[_Argument] | None = None


class _Resource(_Item, kw_only=True):
    uri: str
    mime_type: str | None = None


class _Template(_Item, kw_only=True):
    uri_template: str
    mime_type: str | None = None


# For each kind: the key that identifies an item, and its shape.
SHAPES: dict[str, tuple[str, Decoder[Any]]] = {
    "tools": ("name", Decoder(Tool)),
    "prompts": ("name", Decoder(_Prompt)),
    "resources": ("uri", Decoder(_Resource)),
    "resourceTemplates": ("uriTemplate", Decoder(_Template)),
}
