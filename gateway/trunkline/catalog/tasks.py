"""From a task's id to its server, in both eras' protocols. A user reaches only their own tasks."""

import asyncio

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.live_lists import read_all
from trunkline.core.call import Backend, Call
from trunkline.core.caller import Caller
from trunkline.core.sealing import Sealer
from trunkline.protocol.errors import INVALID_PARAMS, NotFound
from trunkline.protocol.questions import missing_capability
from trunkline.protocol.revisions import TASKS_EXTENSION, WITH_TASKS
from trunkline.protocol.wire import Fields, fields_of, text_of
from trunkline.upstream.backend import McpBackend
from trunkline.upstream.bridge.tasks import open_task_id
from trunkline.upstream.instance import Instance


class TaskRoutes:
    """Opens the sealed task ids that clients hold."""

    def __init__(self, catalog: Catalog, sealer: Sealer) -> None:
        self._catalog = catalog
        self._sealer = sealer

    def locate(self, caller: Caller, exposed: str) -> tuple[Backend, str]:
        name, original = open_task_id(self._sealer, caller.user, exposed) or ("", "")
        holders = (
            old
            for old in self._catalog.retired
            if old.name == name and isinstance(old, McpBackend) and old.task_holder(caller, original, exposed)
        )
        backend = next(holders, None) or self._catalog.backends.get(name)
        if backend is None or not caller.sees(name) or _is_reissued(backend, caller, original, exposed):
            raise NotFound(INVALID_PARAMS, "There is no task with this id.")
        return backend, original

    async def list_all(self, call: Call) -> Fields:
        running = self._catalog.running_for(call.caller)
        lists = [_own_tasks(each, call) for each in running if each.tasks.owners and not each.modern]
        return {"tasks": [task for tasks in await asyncio.gather(*lists) for task in tasks]}


def _is_reissued(backend: Backend, caller: Caller, original: str, exposed: str) -> bool:
    """Tell whether the server's id has come to stand for another task than the one that `exposed` named."""
    if not isinstance(backend, McpBackend) or backend.task_holder(caller, original, exposed):
        return False
    instance = backend.pool.running_for(caller)
    if instance is None or original not in instance.tasks.owners:
        return False
    return not instance.tasks.issued(original, exposed, caller.user)


def require_extension(call: Call) -> None:
    """A modern client has to declare the extension in each request that concerns a task."""
    if call.client.modern and TASKS_EXTENSION not in fields_of(call.client.capabilities.get("extensions")):
        raise missing_capability(
            f"{call.method} needs the {TASKS_EXTENSION} extension for a task.", WITH_TASKS
        )


async def _own_tasks(instance: Instance, call: Call) -> list[Fields]:
    return [
        instance.tasks.expose(task, owner.user)
        for task in await read_all(instance.request, call, "tasks")
        if (owner := instance.tasks.owners.get(text_of(task.get("taskId")) or ""))
        and owner.user == call.client.user
    ]
