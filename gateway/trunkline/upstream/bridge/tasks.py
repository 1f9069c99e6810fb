"""The tasks that calls have started at one instance, and the ids under which their users know them."""

import secrets
from collections.abc import Callable
from typing import Any

from trunkline.core.call import Call, Client
from trunkline.core.sealing import Sealer
from trunkline.protocol.links import rewrite_key
from trunkline.protocol.revisions import RELATED_TASK
from trunkline.protocol.wire import Fields, encode, fields_of, text_of, value_of
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict

_REMEMBERED = 10_000
# A progress token is kept outside its user's quota.
_LONGEST_TOKEN = 1024
_ABOUT_ONE_TASK = ("tasks/get", "tasks/update", "tasks/cancel")
# A task that nobody has asked about may have ended unseen. It is taken to run for this many seconds.
_PRESUMED_LIFE = 600
_OVER = ("completed", "failed", "cancelled")


def open_task_id(sealer: Sealer, user: str, exposed: str | None) -> tuple[str, str] | None:
    """Return the server and its own id, if this user was given `exposed`."""
    contents = sealer.unseal(exposed, "task", user)
    return (contents[0], contents[1]) if contents else None


class Tasks:
    """The tasks that one instance runs, and whose each is.

    An exposed id is the server's name and id, sealed for one user, so any replica can route it.
    """

    def __init__(self, server: str, sealer: Sealer, on_end: Callable[[], None], *, is_child: bool) -> None:
        # For what a server sends of its own accord, and for `tasks/list`.
        self.owners: BoundedDict[str, Client] = BoundedDict(_REMEMBERED)
        # When each was last seen running.
        self.running: BoundedDict[str, float] = BoundedDict(_REMEMBERED)
        # Those whose outcome their user has yet to get.
        self.unclaimed: BoundedDict[str, None] = BoundedDict(_REMEMBERED)
        # A child and its successor run side by side after a reload, and may both count from one.
        self._mark = [secrets.token_hex(3)] if is_child else []
        # A legacy task reports progress under the token of the request that made it, which has had its reply.
        self._progress: BoundedDict[Any, tuple[Client, Any]] = BoundedDict(_REMEMBERED)
        self._server = server
        self._sealer = sealer
        self._on_end = on_end

    def adopt(self, task: Fields, owner: Client) -> None:
        if (id := text_of(task.get("taskId"))) is not None:
            self.owners[id] = owner.to_remember()
            self.running[id] = clock.now()
            self.unclaimed[id] = None

    def follow_progress(self, token: int, call: Call) -> None:
        """Have progress under the gateway's `token` reach the caller after the reply too."""
        if "progressToken" in call.meta and len(encode(call.meta["progressToken"])) <= _LONGEST_TOKEN:
            self._progress[token] = call.client.to_remember(), value_of(call.meta["progressToken"])

    def progress(self, params: Fields) -> tuple[Client | None, Fields]:
        """Return who is to hear of a task's progress, and the notice for them."""
        token = value_of(params.get("progressToken"))
        client, theirs = self._progress.get(token if isinstance(token, int) else None, (None, None))
        return client, {**params, "progressToken": theirs}

    def clients_at_work(self) -> list[Client]:
        """Return the owners of the tasks that may still be running."""
        recent = clock.now() - _PRESUMED_LIFE
        return [self.owners[id] for id, since in self.running.items() if since > recent and id in self.owners]

    def detach(self) -> None:
        self.running.clear()
        self.unclaimed.clear()
        self._progress.clear()

    def finished(self, id: str | None) -> None:
        if id is not None and id in self.running:
            del self.running[id]
            self._on_end()

    def claimed(self, id: str | None) -> None:
        self.finished(id)
        self.unclaimed.pop(id or "", None)

    def issued(self, id: str, exposed: str, user: str) -> bool:
        """Tell whether this instance started the task that its user knows as `exposed`."""
        return id in self.owners and not self.is_anothers(id, user) and self._exposed_id(id, user) == exposed

    def is_anothers(self, id: str, user: str) -> bool:
        """A server that has restarted may count from one again, and give a user's old id to someone else."""
        return (owner := self.owners.get(id)) is not None and owner.user != user

    def _exposed_id(self, id: str, user: str) -> str:
        return self._sealer.seal([self._server, id, *self._mark], "task", user)

    def expose(self, task: Fields, user: str) -> Fields:
        """Return a task's state as its user is to see it."""
        if (status := text_of(task.get("status"))) in _OVER:
            has_outcome = "result" in task or "error" in task or status == "cancelled"
            (self.claimed if has_outcome else self.finished)(text_of(task.get("taskId")))
        elif (id := text_of(task.get("taskId")) or "") in self.running:
            self.running[id] = clock.now()
        return dict(rewrite_key(task, "taskId", lambda id: self._exposed_id(id, user)))

    def expose_state(self, task: Fields, user: str) -> Fields:
        return self.expose_related(self.expose(task, user), user)

    def expose_result(self, call: Call, result: Fields) -> Fields:
        """Return a result with its task ids exposed. If the call has become a task, record whose it is."""
        user = call.client.user
        if "_meta" in result:
            result = self.expose_related(result, user)
        if "task" in result and "task" in call.params and (task := fields_of(result["task"])):
            self.adopt(task, call.client)
            result["task"] = self.expose(task, user)
        elif "taskId" in result:
            if call.method in _ABOUT_ONE_TASK:
                return self.expose(result, user)
            if call.method == "tools/call" and text_of(result.get("resultType")) == "task":
                self.adopt(result, call.client)
                return self.expose(result, user)
        return result

    def expose_related(self, fields: Fields, user: str) -> Fields:
        """Return a result, question or notice with the task that it names exposed."""
        if not (related := _related(fields)):
            return fields
        return {**fields, "_meta": {**fields_of(fields["_meta"]), RELATED_TASK: self.expose(related, user)}}

    def restore_related(self, meta: Fields, user: str) -> Fields:
        """Return the `_meta` of a client's request or answer, with the server's own id for its task."""
        related = fields_of(meta.get(RELATED_TASK))
        server, id = open_task_id(self._sealer, user, text_of(related.get("taskId"))) or ("", "")
        if server == self._server and not self.is_anothers(id, user):
            return {**meta, RELATED_TASK: {**related, "taskId": id}}
        # Any other id names a task of the client's own or, where there are several users, someone else's.
        return {key: value for key, value in meta.items() if key != RELATED_TASK or not user}

    def owner_of_related(self, fields: Fields) -> Client | None:
        return self.owners.get(text_of(_related(fields).get("taskId")) or "")


def _related(fields: Fields) -> Fields:
    meta = fields_of(fields.get("_meta"))
    return fields_of(meta[RELATED_TASK]) if RELATED_TASK in meta else {}
