"""Typed Python functions as tools, with schemas from pydantic."""

import asyncio
import inspect
import json
from collections.abc import Callable, Iterable
from typing import Any, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError, create_model

from trunkline.config.errors import ConfigError
from trunkline.config.models import ServerConfig
from trunkline.core.call import Backend, Call
from trunkline.core.caller import Caller
from trunkline.core.listing import Listing, tool_listing
from trunkline.observe.log import logger
from trunkline.protocol.envelope import tool_error
from trunkline.protocol.errors import METHOD_NOT_FOUND, RpcError, ServerFailure
from trunkline.protocol.plain import close_fields
from trunkline.protocol.wire import Fields, encode, readable
from trunkline.util import clock


class _Tool:
    """One function, with the models that check its arguments and describe its result."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.name: str = function.__name__
        hints = get_type_hints(function, include_extras=True)
        self._parameters = list(inspect.signature(function).parameters.values())
        if any(each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in self._parameters):
            raise TypeError("each of its parameters has to be one that can be given by name")
        self._arguments = _arguments_model(self.name, self._parameters, hints)
        self._returns = TypeAdapter(hints.get("return", Any))
        self.definition: dict[str, Any] = {
            "name": self.name,
            "description": inspect.getdoc(function) or "",
            "inputSchema": self._arguments.model_json_schema(),
        }
        returned = self._returns.json_schema(mode="serialization")
        if returned.get("type") == "object":
            self.definition["outputSchema"] = returned

    async def run(self, call: Call) -> Fields:
        try:
            checked = self._arguments.model_validate_json(encode(call.arguments))
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors()
            )
            return tool_error(f"The arguments do not fit {self.name}. {'; '.join(problems)}.")
        arguments = {each.name: value for each, (_, value) in zip(self._parameters, checked, strict=True)}
        call.sending()
        try:
            if inspect.iscoroutinefunction(self._function):
                value = await self._function(**arguments)
            else:
                value = await asyncio.to_thread(self._function, **arguments)
            return close_fields(_result(self._returns.dump_python(value, mode="json", by_alias=True)))
        except RpcError:
            raise
        except (Exception, SystemExit) as error:
            # Its text may hold what the caller must not see.
            logger.exception("The function %s failed", self.name)
            return tool_error(f"{self.name} failed with {type(error).__name__}; the log has the details.")


def _arguments_model(name: str, parameters: list[inspect.Parameter], hints: dict[str, Any]) -> Any:
    # By alias, since a parameter may have a name that pydantic keeps for itself, such as `schema`.
    fields: dict[str, Any] = {
        f"field_{number}": (hints.get(each.name, Any), ... if each.default is each.empty else each.default)
        for number, each in enumerate(parameters)
    }
    aliases = dict(zip(fields, (each.name for each in parameters), strict=True))
    settings = ConfigDict(extra="forbid", alias_generator=aliases.__getitem__)
    return create_model(name, __config__=settings, **fields)


def _result(value: Any) -> dict[str, Any]:
    if value is None:
        return {"content": []}
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    content = {"content": [{"type": "text", "text": text}]}
    return {**content, "structuredContent": value} if isinstance(value, dict) else content


class FunctionBackend(Backend):
    """Offers each function as a tool. One that is not `async` runs in a thread."""

    def __init__(self, config: ServerConfig, functions: Iterable[Callable[..., Any]]) -> None:
        super().__init__(config)
        self._tools: dict[str, _Tool] = {}
        for function in functions:
            try:
                tool = _Tool(function)
            except (PydanticUserError, TypeError, NameError, AttributeError, ValueError) as error:
                raise ConfigError(
                    f"backends.{self.name}: {function!r} cannot be a tool: {error}."
                    " Give a named function whose annotations pydantic can describe."
                ) from None
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise ConfigError(f"backends.{self.name}: has two functions called {tool.name}. Rename one.")
        self._listing = tool_listing(tool.definition for tool in self._tools.values())

    def listing(self, caller: Caller) -> Listing:
        return self._listing

    def reconfigure(self, config: ServerConfig) -> bool:
        self._adopt(config)
        return True

    async def request(self, call: Call) -> Fields:
        if call.method != "tools/call":
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {readable(call.method, 200)}")
        try:
            async with clock.timeout(self.config.timeout):
                return await self._tools[call.target].run(call)
        except TimeoutError:
            raise ServerFailure(f"it timed out after {self.config.timeout:g} s (`timeout`)") from None
