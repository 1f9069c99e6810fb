"""A client inside the gateway's own process, for programs that embed it."""

import inspect
import secrets
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from trunkline.access.roles import is_user_name, principal_of
from trunkline.catalog.catalog import Catalog
from trunkline.catalog.subscriptions import Listener, SubscriptionHub
from trunkline.config.models import Config
from trunkline.core.call import Call, CallRecord, Client
from trunkline.core.caller import EVERYONE, MERGED, Caller
from trunkline.observe.log import logger
from trunkline.pipeline import Pipeline
from trunkline.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError
from trunkline.protocol.plain import close_fields, to_plain
from trunkline.protocol.questions import USUAL_OFFER
from trunkline.protocol.revisions import NEWEST_LEGACY
from trunkline.protocol.wire import Fields
from trunkline.upstream.subscriptions import FAMILIES

Json = dict[str, Any]
# Takes a question's method and params, and returns the answer. It may be async.
Answer = Callable[[str, Json], Any]
OnNotification = Callable[[str, Json], object]


class _CallbackSink:
    """Hands notifications and questions to a program's functions, as plain values."""

    def __init__(self, answer: Answer | None = None, on_notification: OnNotification | None = None) -> None:
        self._answer = answer
        self._on_notification = on_notification

    def notify(self, method: str, params: Fields) -> None:
        if self._on_notification is not None:
            try:
                self._on_notification(method, to_plain(params))
            except Exception:
                logger.exception("on_notification failed")

    async def ask(self, method: str, params: Fields) -> Fields:
        if self._answer is None:
            raise RpcError(
                METHOD_NOT_FOUND, f"This session cannot answer {method}. Give `connect` an `answer`."
            )
        try:
            answer = self._answer(method, to_plain(params))
            return close_fields(await answer if inspect.isawaitable(answer) else answer)
        except RpcError:
            raise
        except Exception:
            logger.exception("answer failed")
            raise RpcError(INTERNAL_ERROR, "The client failed to answer.") from None


class ClientSession:
    """Calls the gateway as a client would. Everything in and out is a plain JSON value."""

    def __init__(self, pipeline: Pipeline, caller: Caller, client: Client) -> None:
        self._pipeline: Pipeline | None = pipeline
        self._caller = caller
        self._client = client

    async def list_tools(self) -> list[Json]:
        return list((await self.request("tools/list"))["tools"])

    async def list_prompts(self) -> list[Json]:
        return list((await self.request("prompts/list"))["prompts"])

    async def list_resources(self) -> list[Json]:
        return list((await self.request("resources/list"))["resources"])

    async def list_resource_templates(self) -> list[Json]:
        return list((await self.request("resources/templates/list"))["resourceTemplates"])

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> Json:
        """Return the tool's result. A tool that fails gives one with `isError`."""
        return await self.request("tools/call", {"name": name, "arguments": dict(arguments or {})})

    async def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> Json:
        return await self.request("prompts/get", {"name": name, "arguments": dict(arguments or {})})

    async def read_resource(self, uri: str) -> Json:
        return await self.request("resources/read", {"uri": uri})

    async def request(self, method: str, params: Mapping[str, Any] | None = None) -> Json:
        """Send any request, and return its result. Raises `RpcError`."""
        if self._pipeline is None or self._client.sink is None:
            raise RuntimeError("The session is closed. Use it inside `async with gateway.connect()`.")
        plain = dict(params or {})
        meta = close_fields(plain.pop("_meta", {}))
        call = Call(
            method, close_fields(plain), meta, self._client, self._client.sink, self._caller, CallRecord()
        )
        try:
            result: Json = to_plain(await self._pipeline.handle(call), any_size=True)
        except RpcError as error:
            raise error.but(**to_plain(error.fields)) from None
        return result

    def close(self) -> None:
        self._pipeline = None


def caller_for(config: Config, user: str | None, roles: Sequence[str], headers: Mapping[str, str]) -> Caller:
    if user is None and not roles:
        principal = EVERYONE
    elif not config.authenticates:
        raise ValueError('Users and roles need "auth" in the config, which is what keeps users apart.')
    elif user is None or not is_user_name(user):
        raise ValueError("Give a `user` of 1 to 256 printable characters, with no space around them.")
    else:
        principal = principal_of(user, [roles] if isinstance(roles, str) else roles, config)
    named = {name.lower(): value for name, value in headers.items()}
    return Caller(principal.name, secrets.token_hex(16), named, principal, MERGED)


@asynccontextmanager
async def open_session(
    pipeline: Pipeline,
    catalog: Catalog,
    subscriptions: SubscriptionHub,
    caller: Caller,
    answer: Answer | None,
    on_notification: OnNotification | None,
) -> AsyncIterator[ClientSession]:
    assert caller.session is not None
    sink = _CallbackSink(answer, on_notification)
    capabilities = {**USUAL_OFFER, "roots": {}} if answer else {}
    client = Client(caller.user, caller.session, NEWEST_LEGACY, False, capabilities, sink=sink)
    session, listener = ClientSession(pipeline, caller, client), Listener(caller, sink.notify, FAMILIES)
    subscriptions.join(listener)
    try:
        yield session
    finally:
        session.close()
        subscriptions.leave(listener)
        catalog.end_session(caller.session)
