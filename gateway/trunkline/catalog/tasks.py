"""Requests about tasks, in both eras' protocols. A user reaches only the tasks that they started."""

import asyncio
from functools import partial

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.live_lists import read_all
from trunkline.catalog.lookup import Unknown
from trunkline.catalog.translation import translate_error, translate_result, translating_errors
from trunkline.catalog.uris import Uris
from trunkline.core.call import Call
from trunkline.core.caller import Caller
from trunkline.core.sealing import Sealer
from trunkline.protocol.envelope import error_of
from trunkline.protocol.errors import INVALID_PARAMS
from trunkline.protocol.links import rewrite_result
from trunkline.protocol.params import required_text
from trunkline.protocol.questions import missing_capability
from trunkline.protocol.revisions import TASKS_EXTENSION, WITH_TASKS
from trunkline.protocol.wire import Fields, fields_of, text_of
from trunkline.upstream.bridge.tasks import open_task_id
from trunkline.upstream.instance import Instance
from trunkline.upstream.pool import InstancePool


class TaskRoutes:
    def __init__(self, catalog: Catalog, uris: Uris, sealer: Sealer) -> None:
        self._catalog = catalog
        self._uris = uris
        self._sealer = sealer

    def locate(self, caller: Caller, exposed: str) -> tuple[InstancePool, str]:
        name, original = open_task_id(self._sealer, caller.user, exposed) or ("", "")
        server = self._catalog.servers.get(name)
        if server is None or not caller.sees(server.name):
            raise Unknown(INVALID_PARAMS, "There is no task with this id.")
        return server, original

    async def relay(self, call: Call, caller: Caller) -> Fields:
        require_extension(call)
        server, original = self.locate(caller, required_text(call.params, "taskId"))
        call.params["taskId"] = original
        expose = partial(self._uris.expose, caller, server)
        with translating_errors(server, expose):
            instance = server.instance_for(caller)
            try:
                result = await instance.request(call)
            finally:
                if call.method == "tasks/result":
                    instance.tasks.finished(original)
        if call.method == "tasks/result":
            return translate_result(result, instance, call.client, expose)
        return self.translate_state(result, caller, server, instance)

    def translate_state(
        self, task: Fields, caller: Caller, server: InstancePool, instance: Instance
    ) -> Fields:
        task = instance.tasks.expose_related(instance.tasks.expose(task, caller.user), caller.user)
        expose = partial(self._uris.expose, caller, server)
        if outcome := fields_of(task.get("result")):
            rewrite_result(outcome, expose)
            task["result"] = outcome
        if error := fields_of(task.get("error")):
            task["error"] = translate_error(error_of(error), expose).fields
        return task

    async def list_all(self, call: Call, caller: Caller) -> Fields:
        running = [server.running_for(caller) for server in self._catalog.visible(caller)]
        lists = [_own_tasks(each, call) for each in running if each and each.tasks.owners and not each.modern]
        return {"tasks": [task for tasks in await asyncio.gather(*lists) for task in tasks]}


def require_extension(call: Call) -> None:
    """A modern client has to declare the extension in each request that concerns a task."""
    if call.client.modern and TASKS_EXTENSION not in fields_of(call.client.capabilities.get("extensions")):
        raise missing_capability(
            f"{call.method} needs the {TASKS_EXTENSION} extension for a task.", WITH_TASKS
        )


async def _own_tasks(instance: Instance, call: Call) -> list[Fields]:
    return [
        instance.tasks.expose(task, owner.user)
        for task in await read_all(instance, call, "tasks")
        if (owner := instance.tasks.owners.get(text_of(task.get("taskId")) or ""))
        and owner.user == call.client.user
    ]
