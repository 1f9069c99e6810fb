"""Refuses a call whose arguments break the schemas of its server or of its caller's roles.

The server gets the very bytes that were checked. Whatever two readers could read differently is refused.
"""

from collections.abc import Awaitable, Generator
from fnmatch import fnmatchcase

from trunkline.access.rules import names_tool
from trunkline.config.models import Config
from trunkline.core.call import Call, Handler, Route
from trunkline.protocol.wire import Fields
from trunkline.upstream.runtime import Runtime


def check_arguments(runtime: Runtime, route: Route, forward: Handler) -> Handler:
    if route.method != "tools/call" or route.backend.delegates:
        return forward
    schemas = [schema for glob, schema in route.config.arguments.items() if fnmatchcase(route.name, glob)]
    role_schemas = _role_schemas(runtime.config, route)
    if not schemas and not role_schemas:
        return forward
    from trunkline.access.argument_rules import ArgumentRule
    from trunkline.protocol.arguments import SMALL, arguments_of, read_arguments, read_large_arguments

    for_all = [ArgumentRule(schema) for schema in schemas]
    by_role = {role: list(map(ArgumentRule, own)) for role, own in role_schemas.items()}

    def steps(call: Call, rules: list[ArgumentRule]) -> Generator[None, None, None]:
        arguments = yield from read_large_arguments(arguments_of(call.params))
        for rule in rules:
            yield
            rule.check(call.record.name, arguments)

    async def handle_large(call: Call, rules: list[ArgumentRule], size: int) -> Fields:
        await runtime.turns.run(steps(call, rules), size)
        return await forward(call)

    def handle(call: Call) -> Awaitable[Fields]:
        rules = for_all
        for role in call.caller.principal.argument_roles:
            rules = rules + by_role.get(role, [])
        if rules:
            if len(raw := arguments_of(call.params)) > SMALL:
                return handle_large(call, rules, len(raw))
            arguments = read_arguments(raw)
            for rule in rules:
                rule.check(call.record.name, arguments)
        return forward(call)

    return handle


def _role_schemas(config: Config, route: Route) -> dict[str, list[object]]:
    schemas: dict[str, list[object]] = {}
    for name, role in config.roles.items():
        for glob, schema in role.arguments.items():
            if names_tool(glob, config.servers, route.server, route.name, route.merged):
                schemas.setdefault(name, []).append(schema)
    return schemas
