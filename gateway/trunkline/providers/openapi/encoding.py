"""From a tool's arguments to an HTTP request. Whatever an argument holds stays inside its own place."""

import base64
import json
import re
import secrets
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from trunkline.protocol.plain import to_plain
from trunkline.protocol.wire import Fields, encode, readable
from trunkline.providers.openapi.operations import (
    FORM,
    MULTIPART,
    PLACEHOLDER,
    Operation,
    Parameter,
    Service,
    is_json,
)

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
# Servlet containers drop what follows a semicolon before they resolve these.
_DOT_SEGMENT = re.compile(r"(^|[/\\])\.\.?($|[/\\;])")
_DATA_URL = re.compile(
    r"\Adata:(?P<type>[\w.+-]{1,99}/[\w.+-]{1,99})?(?:;name=(?P<name>[^;]{1,255})|;charset=[\w-]{1,40}){0,2};base64,",
    re.ASCII,
)
# Servers refuse longer ones, and the bound keeps the work on one small.
_LONGEST_TARGET = 65_536


class BadArguments(Exception):
    """A call's arguments cannot be sent. The text tells the model what to change."""


class RestRequest(NamedTuple):
    """What is sent for one call, below the service's base URL."""

    path: str
    query: str
    headers: dict[str, str]
    body: bytes
    # The headers of the response that the call has asked for.
    wanted_headers: tuple[str, ...]


def encode_request(service: Service, operation: Operation, arguments: Fields) -> RestRequest:
    """Raises `BadArguments`."""
    if unknown := arguments.keys() - operation.parameters.keys():
        known = ", ".join(operation.parameters) or "no arguments"
        raise BadArguments(f"There is no argument {readable(min(unknown), 100)!r}. This tool takes {known}.")
    places = "path", "query", "header", "cookie", "response"
    given: dict[str, dict[Parameter, Any]] = {place: {} for place in places}
    body: dict[Parameter, Any] = {}
    present = set()
    for name, raw in arguments.items():
        parameter = operation.parameters[name]
        if parameter.place not in given:
            body[parameter] = raw
        elif len(encode(raw)) > _LONGEST_TARGET:
            raise BadArguments(f"{name} is too long for a {parameter.place} parameter.")
        elif (value := _plain(parameter, raw)) is None:
            continue
        else:
            given[parameter.place][parameter] = value
        present.add(name)
    if missing := [name for name in operation.required if name not in present]:
        raise BadArguments(f"These arguments are required: {', '.join(missing)}.")
    try:
        query = _own_pairs(operation, given["query"])
        for name, _ in query:
            if ("query", unquote(name).lower()) in service.supplied:
                raise BadArguments(f"The server's settings give {name}, so no argument can.")
        headers = {parameter.name: _header(parameter, value) for parameter, value in given["header"].items()}
        if cookies := [(each.name, _joined(each, value, ",")) for each, value in given["cookie"].items()]:
            headers["Cookie"] = "; ".join(map("=".join, cookies))
        data = b""
        if body or operation.needs_body:
            headers["Content-Type"], data = _body(operation, body)
        if not data and operation.method in ("POST", "PUT", "PATCH"):
            headers["Content-Length"] = "0"
        wanted = operation.response_headers if True in given["response"].values() else ()
        return RestRequest(_path(service, operation, given["path"]), _query(query), headers, data, wanted)
    except UnicodeEncodeError:
        raise BadArguments("An argument holds half of a surrogate pair, which UTF-8 cannot carry.") from None
    except RecursionError:
        raise BadArguments("An argument is nested too deeply.") from None


def _plain(parameter: Parameter, raw: Any) -> Any:
    def whole(value: Any) -> Any:
        return int(value) if isinstance(value, float) and value.is_integer() else value

    value = to_plain(raw)
    if not parameter.is_integer:
        return value
    return list(map(whole, value)) if isinstance(value, list) else whole(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _escaped(value: Any) -> str:
    return quote(_text(value), safe="")


def _as_document(parameter: Parameter, value: Any) -> Any:
    return json.dumps(value, separators=(",", ":")) if is_json(parameter.media_type) else value


def _joined(parameter: Parameter, value: Any, between: str, escape: Any = _escaped) -> str:
    """Write an array or an object as one text."""
    value = _as_document(parameter, value)
    if isinstance(value, dict):
        within = "=" if parameter.explode and parameter.place != "cookie" else between
        return between.join(f"{escape(key)}{within}{escape(each)}" for key, each in value.items())
    return between.join(map(escape, value if isinstance(value, list) else [value]))


def _own_pairs(operation: Operation, given: dict[Parameter, Any]) -> list[tuple[str, str]]:
    """Return the pairs of a query or a form. No argument may write another's, which a rule may restrict."""
    pairs = []
    for parameter, value in given.items():
        own = _pairs(parameter, value)
        if isinstance(value, dict) and parameter.style != "deepObject":
            others = {each.name.lower() for each in operation.parameters.values()} - {parameter.name.lower()}
            if taken := others & {unquote(name).lower().partition("[")[0] for name, _ in own}:
                raise BadArguments(f"{min(taken)} is an argument of its own, not a key of {parameter.name}.")
        pairs += own
    return pairs


def _pairs(parameter: Parameter, value: Any) -> list[tuple[str, str]]:
    """Return the escaped names and values for a query, a form or a matrix."""
    name, value = quote(parameter.name, safe="$"), _as_document(parameter, value)
    if parameter.style == "deepObject":
        return list(_nested(name, value))
    if parameter.explode and isinstance(value, dict):
        if not parameter.takes_object:
            raise BadArguments(f"{parameter.name} cannot be an object.")
        return [(_escaped(key), _escaped(each)) for key, each in value.items() if each is not None]
    if parameter.explode and isinstance(value, list):
        return [(name, _escaped(each)) for each in value]
    if isinstance(value, str):
        return [(name, _escaped(value))]
    return [] if value == [] else [(name, _joined(parameter, value, _DELIMITERS.get(parameter.style, ",")))]


def _nested(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _nested(f"{name}%5B{_escaped(key)}%5D", each)
    elif value is not None:
        yield name, _escaped(value)


def _query(pairs: list[tuple[str, str]]) -> str:
    return "&".join(map("=".join, pairs))


def _header(parameter: Parameter, value: Any) -> str:
    text = _joined(parameter, value, ",", _text)
    if _CONTROL.search(text):
        raise BadArguments(f"{parameter.name} goes in a header, and cannot hold a line break or the like.")
    return text


def _path(service: Service, operation: Operation, given: dict[Parameter, Any]) -> str:
    template = operation.path
    written = {parameter.name: _in_path(parameter, value) for parameter, value in given.items()}
    # Some descriptions tell operations at one path apart by a fragment.
    pieces = PLACEHOLDER.split(template.partition("#")[0])
    path = "".join(
        written[piece] if n % 2 else quote(piece, safe="/%:@!$&'()*+,;=?") for n, piece in enumerate(pieces)
    )
    # A proxy and the framework behind it may each decode a path before they route it.
    decoded = unquote(unquote(path))
    if not all(written.values()) or _DOT_SEGMENT.search(decoded) or _CONTROL.search(unquote(path)):
        raise BadArguments(
            'A path argument cannot be empty, nor hold "." or ".." as a segment, nor a line break.'
        )
    divided = any(
        re.search(r"[/\\]", unquote(unquote(written[each.name]))) for each in given if not each.spans_segments
    )
    decoded = decoded.replace("\\", "/").rstrip("/")
    # The other operation may be one that this caller is denied.
    for other in service.paths if divided else service.rivals_of(operation):
        if other != template and _pattern(other).fullmatch(decoded):
            raise BadArguments("A path argument would name another of the service's operations.")
    return path


@lru_cache(maxsize=8192)
def _pattern(template: str) -> re.Pattern[str]:
    # A segment that has a parameter anywhere in it matches any, which keeps the match linear.
    segments = template.rstrip("/").split("/")
    return re.compile("/".join("[^/]*+" if "{" in each else re.escape(each) for each in segments))


def _in_path(parameter: Parameter, value: Any) -> str:
    if parameter.style == "matrix":
        return "".join(f";{name}={text}" if text else f";{name}" for name, text in _pairs(parameter, value))
    if parameter.style == "label":
        return "." + _joined(parameter, value, "." if parameter.explode else ",")
    return _joined(parameter, value, ",")


def _body(operation: Operation, given: dict[Parameter, Any]) -> tuple[str, bytes]:
    media_type = operation.body_type
    whole = next((each for each in given.items() if each[0].place == "body"), None)
    if is_json(media_type):
        return media_type, encode(whole[1] if whole else {each.name: raw for each, raw in given.items()})
    if media_type not in (FORM, MULTIPART):
        return _raw_body(media_type, whole[0], to_plain(whole[1])) if whole else (media_type, b"")
    fields = {parameter: _plain(parameter, raw) for parameter, raw in given.items()}
    if whole:
        if not isinstance(members := fields[whole[0]], dict):
            raise BadArguments("The body is a form, so give it as an object.")
        fields = {Parameter(name, "field"): value for name, value in members.items()}
    fields = {parameter: value for parameter, value in fields.items() if value is not None}
    if media_type == FORM:
        return FORM, _query(_own_pairs(operation, fields)).encode()
    boundary = secrets.token_hex(16)
    parts = (
        b"--%b\r\n%b\r\n" % (boundary.encode(), _part(parameter, each))
        for parameter, value in fields.items()
        for each in (value if isinstance(value, list) and not is_json(parameter.media_type) else [value])
    )
    return f"{MULTIPART}; boundary={boundary}", b"".join(parts) + b"--%b--\r\n" % boundary.encode()


def _raw_body(media_type: str, parameter: Parameter, value: Any) -> tuple[str, bytes]:
    """Where the description leaves the type open, as in `image/*`, a file's own type is sent."""
    data = _bytes(parameter, value)
    if parameter.is_binary and "*" in parameter.media_type and (url := _DATA_URL.match(value)):
        media_type = url["type"] or media_type
    return media_type, data


def _part(parameter: Parameter, value: Any) -> bytes:
    name = _quotable(parameter.name)
    head, media_type = f'Content-Disposition: form-data; name="{name}"', parameter.media_type
    if "*" in media_type or _CONTROL.search(media_type):
        media_type = ""
    if parameter.is_binary:
        file_name = name
        if isinstance(value, str) and (url := _DATA_URL.match(value)):
            media_type = url["type"] or media_type
            # A service may well use the name as a path.
            file_name = _quotable(re.split(r"[/\\]", unquote(url["name"] or ""))[-1].lstrip(".")) or name
        head, media_type = f'{head}; filename="{file_name}"', media_type or "application/octet-stream"
    elif isinstance(value, dict | list):
        media_type = media_type or "application/json"
    if media_type:
        head += f"\r\nContent-Type: {media_type}"
    return b"%b\r\n\r\n%b" % (head.encode(), _bytes(parameter, value))


def _quotable(name: str) -> str:
    return re.sub(r'[\x00-\x1f"\\]', lambda found: quote(found[0]), name)


def _bytes(parameter: Parameter, value: Any) -> bytes:
    if not parameter.is_binary:
        return _text(value).encode()
    try:
        return base64.b64decode("".join(_DATA_URL.sub("", value, count=1).split()), validate=True)
    except (ValueError, TypeError):
        raise BadArguments(f"{parameter.name} is a file's bytes, so give it in base64.") from None
