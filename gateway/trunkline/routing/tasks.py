"""Requests about tasks, in both eras' protocols. A user reaches only the tasks that they started."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from trunkline.protocol.call import Call
from trunkline.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError, ServerFailure
from trunkline.protocol.links import rewrite_result
from trunkline.protocol.params import required_text
from trunkline.protocol.wire import Fields, fields_of, items_of, text_of
from trunkline.routing.catalog import Catalog
from trunkline.routing.lookup import Unknown, failure_text
from trunkline.routing.results import present
from trunkline.routing.uris import Uris
from trunkline.routing.viewer import Viewer
from trunkline.upstream.instance import Instance
from trunkline.upstream.seal import Sealer
from trunkline.upstream.server import Server
from trunkline.upstream.tasks import open_task_id

_LIST_TIMEOUT = 5
_MOST_PAGES = 1000


class TaskRoutes:
    def __init__(self, catalog: Catalog, uris: Uris, sealer: Sealer) -> None:
        self._catalog = catalog
        self._uris = uris
        self._sealer = sealer

    def locate(self, viewer: Viewer, exposed: str) -> tuple[Server, str]:
        name, original = open_task_id(self._sealer, viewer.user, exposed) or ("", "")
        server = self._catalog.servers.get(name)
        if server is None or not viewer.sees(server):
            raise Unknown(INVALID_PARAMS, "There is no task with this id.")
        return server, original

    async def relay(self, call: Call, viewer: Viewer) -> Fields:
        server, original = self.locate(viewer, required_text(call.params, "taskId"))
        call.params["taskId"] = original
        try:
            instance = server.instance_for(viewer)
            try:
                result = await instance.request(call)
            finally:
                if call.method == "tasks/result":
                    instance.tasks.finished(original)
        except ServerFailure as failure:
            raise RpcError(INTERNAL_ERROR, failure_text(server, failure)) from None
        if call.method == "tasks/result":
            return present(result, instance, call.client, partial(self._uris.expose, viewer, server))
        return self.present_state(result, viewer, server, instance)

    def present_state(self, task: Fields, viewer: Viewer, server: Server, instance: Instance) -> Fields:
        task = instance.tasks.expose_related(instance.tasks.expose(task, viewer.user), viewer.user)
        if outcome := fields_of(task.get("result")):
            rewrite_result(outcome, partial(self._uris.expose, viewer, server))
            task["result"] = outcome
        return task

    async def list_all(self, call: Call, viewer: Viewer) -> Fields:
        running = [server.running_for(viewer) for server in self._catalog.visible(viewer)]
        lists = [_own_tasks(instance, call) for instance in running if instance and instance.tasks.owners]
        return {"tasks": [task for tasks in await asyncio.gather(*lists) for task in tasks]}


async def _own_tasks(instance: Instance, call: Call) -> list[Fields]:
    tasks: list[Fields] = []
    cursors: list[str] = []
    with suppress(RpcError, ServerFailure, TimeoutError):
        async with asyncio.timeout(_LIST_TIMEOUT):
            while not instance.modern and len(cursors) < _MOST_PAGES:
                page = await instance.request(
                    replace(call, params={"cursor": cursors[-1]} if cursors else {})
                )
                for task in map(fields_of, items_of(page.get("tasks"))):
                    owner = instance.tasks.owners.get(text_of(task.get("taskId")) or "")
                    if owner and owner.user == call.client.user:
                        tasks.append(instance.tasks.expose(task, owner.user))
                cursor = text_of(page.get("nextCursor"))
                if cursor is None or cursor in cursors:
                    break
                cursors.append(cursor)
    return tasks
