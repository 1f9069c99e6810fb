"""Speaks MCP for a REST service, inside the gateway.

It takes the place of an instance's transport. So a service has what any remote server has, from the same
code: an instance for each user, headers and OAuth, timeouts, `Retry-After`, snapshots and health.
"""

import asyncio
import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from trunkline.config.launch.prepare import Launch
from trunkline.config.models import ServerConfig
from trunkline.observe.log import logger
from trunkline.protocol import envelope
from trunkline.protocol.envelope import tool_error
from trunkline.protocol.errors import METHOD_NOT_FOUND, RpcError, ServerFailure
from trunkline.protocol.revisions import NEWEST_LEGACY
from trunkline.protocol.wire import Fields, Frame, fields_of, readable, text_of
from trunkline.providers.openapi.encoding import BadArguments, RestRequest, encode_request
from trunkline.providers.openapi.fetching import Fetcher, is_web_address
from trunkline.providers.openapi.loading import load_service, supplied_by
from trunkline.providers.openapi.operations import Operation, Service
from trunkline.providers.openapi.security import Requirement, settings_for
from trunkline.upstream.adapter import OpenHttp
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.failure_text import bounded, report_internal_error
from trunkline.upstream.transports.http.client import HttpClient
from trunkline.upstream.transports.http.connection import ClientResponse
from trunkline.upstream.transports.http.urls import Url, parse_url
from trunkline.util.tasks import wait_for_all

_CALLERS_OWN = re.compile(r"(\w+ )?\$\{header:[\w-]+\}")
_ACCEPT = {"Accept": "application/json, */*;q=0.8"}
# Larger arguments are encoded in a thread.
_SMALL_CALL = 2**16
_BINARY_TYPES = ("image/", "audio/", "video/", "application/pdf", "application/zip")
_CHARSET = re.compile(r'charset="?([\w-]+)', re.IGNORECASE)


class OpenApiAdapter:
    """Answers an instance's requests from a `Service`, and makes an HTTP request of each tool call."""

    links_to_calls = True

    def __init__(
        self, connection: Connection, service: Service, base: Url, http: HttpClient, secrets: tuple[str, ...]
    ) -> None:
        self._connection = connection
        self._service = service
        self._base = base
        self._http = http
        self._secrets = secrets
        self._accept = {} if ("header", "accept") in service.supplied else _ACCEPT
        # The operations that have a base URL of their own.
        self._bases: dict[str, Url] = {}
        # The operations that name another host, which gets no credentials.
        self._elsewhere: set[str] = set()
        self._exchanges: dict[Pending, asyncio.Task[None]] = {}
        self.warnings = list(service.problems)
        connection.is_remote = True

    @classmethod
    async def open(
        cls, connection: Connection, config: ServerConfig, launch: Launch, open_http: OpenHttp
    ) -> Self:
        """Raises `ServerFailure`."""
        assert launch.openapi is not None
        base_url = launch.url if config.base_url else None
        fetcher = Fetcher(config.name, launch.url, open_http)
        service = await load_service(launch, fetcher)
        try:
            base = parse_url(base_url) if base_url else _resolved(service.server or "/", launch.openapi)
        except ValueError:
            raise ServerFailure(
                "its description gives no full address for the service; set `baseUrl`"
            ) from None
        # Credentials belong to one host.
        home = launch.url or (fetcher.sent_credentials and launch.openapi)
        if home and not parse_url(home).origin.covers(base.origin):
            raise ServerFailure("its service is on another host than its description; set `baseUrl`")
        # A key's name need not look like a credential's, and services repeat it in links to further pages.
        query = "?" + (config.url or "").partition("?")[2]
        written = supplied_by(replace(launch, url=query, headers=config.headers))
        connection.redaction.add_lasting(
            value
            for carrier, value in supplied_by(launch).items()
            if carrier in service.key_carriers and not _CALLERS_OWN.fullmatch(written.get(carrier, ""))
        )
        http = open_http(launch.url or base.absolute, True)
        # A service may redirect to wherever an argument says.
        http.leaves_origin = False
        # One user's call of a service's own sign-in must not sign in all the others.
        http.keeps_cookies = config.scope != "shared"
        adapter = cls(connection, service, base, http, launch.secrets)
        if not base_url:
            adapter._follow_own_servers()
        adapter._warn_of_credentials()
        for warning in adapter.warnings[:10]:
            logger.warning("%s: %s", config.name, warning)
        return adapter

    def _follow_own_servers(self) -> None:
        for name, operation in self._service.operations.items():
            if operation.server:
                with suppress(ValueError):
                    if self._base.origin.covers((own := self._base.join(operation.server)).origin):
                        self._bases[name] = own
                if name not in self._bases:
                    self.warnings.append(
                        f"left out {operation.method} {operation.path}: it is on another host."
                        " Add a second entry with that `baseUrl`"
                    )
                    self._elsewhere.add(name)

    def _warn_of_credentials(self) -> None:
        operations = self._service.operations.values()
        if lacking := [operation.lacks for operation in operations if operation.lacks]:
            settings = self._settings_for(choice for choices in lacking for choice in choices)
            self.warnings.insert(
                0,
                f"{len(lacking):,} of its {len(operations):,} operations ask for credentials that its entry"
                f" does not give. Add {settings}",
            )

    def _advice_for(self, operation: Operation) -> str:
        """Return what to do about a refusal, if the description asks for more than the settings give."""
        lacks = self._service.lacks if operation.lacks is None else operation.lacks
        return f"its description asks for credentials; add {self._settings_for(lacks)}" if lacks else ""

    def _settings_for(self, choices: Iterable[Requirement]) -> str:
        base = self._base._replace(target=self._base.path.rstrip("/") + "/")
        return bounded(settings_for(choices, base.absolute), self._secrets)

    def send(self, frame: Frame, request: Pending | None) -> None:
        if request is not None:
            self._exchanges[request] = asyncio.create_task(self._exchange(request))

    def abandon(self, request: Pending) -> bool:
        if exchange := self._exchanges.pop(request, None):
            exchange.cancel()
        return False

    async def flush(self) -> None:
        """It takes no notifications."""

    async def close(self) -> None:
        for exchange in self._exchanges.values():
            exchange.cancel()
        await wait_for_all(self._exchanges.values())
        await self._http.close()

    async def _exchange(self, request: Pending) -> None:
        connection = self._connection
        try:
            connection.receive(envelope.reply(request.id, await self._answer(request)), request)
        except (ServerFailure, RpcError) as failure:
            connection.fail(request, failure.with_traceback(None))
        except Exception as error:
            connection.fail(request, ServerFailure(report_internal_error(connection.name, error)))
        self._exchanges.pop(request, None)

    async def _answer(self, request: Pending) -> Fields:
        if request.method == "tools/call":
            return await self._call(request)
        if request.method == "tools/list":
            listed = zip(self._service.operations, self._service.tools, strict=True)
            return {"tools": [tool for name, tool in listed if name not in self._elsewhere]}
        if request.method == "initialize":
            # The list holds for as long as the instance runs, so nobody need ask for it again.
            capabilities = {"tools": {"listChanged": True}}
            return {"protocolVersion": NEWEST_LEGACY, "capabilities": capabilities}
        if request.method == "ping":
            return {}
        raise RpcError(METHOD_NOT_FOUND, f"Method not found: {readable(request.method, 200)}")

    async def _call(self, request: Pending) -> Fields:
        name = text_of(request.params.get("name")) or ""
        operation = self._service.operations.get(name)
        if operation is None or name in self._elsewhere:
            return tool_error("The service's description no longer has this operation. List the tools again.")
        try:
            rest = await self._encode(operation, request)
        except BadArguments as problem:
            return tool_error(str(problem))
        url = _below(self._bases.get(name, self._base), rest)
        response = await self._http.request(
            operation.method, url, self._accept | rest.headers, rest.body, request.call
        )
        try:
            if response.status in (401, 403) and not response.header(b"retry-after"):
                response.advice = self._advice_for(operation) or response.advice
            # These are about the service or the credentials, not about this request.
            asks_pause = response.status == 403 and response.header(b"retry-after")
            if response.status in (401, 429) or response.status >= 500 or asks_pause:
                raise await self._http.failure_of(response)
            # In base64 a body grows by a third, and the result has to fit a message.
            limit, account = self._connection.limit * 2 // 3, self._connection.account_for(request)
            body: bytes | bytearray = b""
            if operation.method != "HEAD":
                body = await (response.excerpt() if response.status >= 300 else response.body(limit, account))
            result = _result(response, bytes(body), name)
            if rest.wanted_headers:
                result["content"].append(_headers_of(response, rest.wanted_headers))
            return result
        finally:
            response.close()

    async def _encode(self, operation: Operation, request: Pending) -> RestRequest:
        inputs = self._service, operation, fields_of(request.params.get("arguments"))
        if request.call and request.call.record.size > _SMALL_CALL:
            return await asyncio.to_thread(encode_request, *inputs)
        return encode_request(*inputs)


def _resolved(server: str, description: str) -> Url:
    if "{" in server:
        raise ValueError
    if not is_web_address(description):
        return parse_url(server)
    return parse_url(description).join(server)


def _below(base: Url, rest: RestRequest) -> Url:
    path, _, own_query = rest.path.partition("?")
    query = "&".join(filter(None, (base.target.partition("?")[2], own_query, rest.query)))
    return base._replace(target=base.path.rstrip("/") + path + (f"?{query}" if query else ""))


def _result(response: ClientResponse, body: bytes, tool: str) -> Fields:
    content_type = response.header(b"content-type") or ""
    media_type = content_type.partition(";")[0].strip().lower()
    status = f"HTTP {response.status} {response.reason.decode(errors='replace')}".strip()
    if location := response.header(b"location"):
        status += f" (Location: {location})"
    text = _as_text(body, content_type, media_type)
    if response.status >= 400:
        return tool_error("; ".join(filter(None, (f"{status}: {text}" if text else status, response.advice))))
    if text == "" or response.status >= 300:
        return {"content": [{"type": "text", "text": status}]}
    if text is not None:
        return {"content": [{"type": "text", "text": text}]}
    data, kind = base64.b64encode(body).decode(), media_type.partition("/")[0]
    if kind in ("image", "audio"):
        return {"content": [{"type": kind, "data": data, "mimeType": media_type}]}
    blob = {"uri": f"response://{tool}", "mimeType": media_type or "application/octet-stream", "blob": data}
    return {"content": [{"type": "resource", "resource": blob}]}


def _headers_of(response: ClientResponse, names: Iterable[str]) -> Fields:
    lines = [f"{name}: {value}" for name in names if (value := response.header(name.lower().encode()))]
    return {"type": "text", "text": "\n".join(lines) or "The response has none of those headers."}


def _as_text(body: bytes, content_type: str, media_type: str) -> str | None:
    """Return a body's text, or None for a binary one. Some frameworks name a charset for any type."""
    named = _CHARSET.search(content_type)
    is_text = media_type.startswith("text/") or media_type.endswith(("json", "xml", "yaml"))
    if body and not is_text and (media_type.startswith(_BINARY_TYPES) or b"\0" in body):
        return None
    try:
        return body.decode(named[1] if named else "utf-8", "replace" if is_text else "strict")
    except (LookupError, ValueError):
        return None
