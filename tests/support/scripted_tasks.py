"""The scripted server's tasks: those of 2025-11-25, and the extension that replaces them."""

import itertools
import threading

from tests.support.scripted_request import META, Cancelled, Refusal

TASKS = META + "tasks"
_TIME = "2026-01-01T00:00:00Z"


class Task:
    def __init__(self, id, request):
        self.id, self.request = id, request
        self.related = {META + "related-task": {"taskId": id}}
        self.status = "working"
        self.outcome = {}
        self.questions, self.answers = {}, {}

    def summary(self):
        unit = "Ms" if self.request.modern else ""
        times = {"createdAt": _TIME, "lastUpdatedAt": _TIME, "ttl" + unit: 600_000, "pollInterval" + unit: 20}
        return {"taskId": self.id, "status": self.status, **times}

    def details(self):
        waiting = {"inputRequests": dict(self.questions)} if self.status == "input_required" else {}
        return {**self.summary(), **waiting, **self.outcome}

    def become(self, status):
        self.status = status
        server = self.request.server
        if self.request.modern:
            server.announce("notifications/tasks", self.details(), "taskIds", self.id)
        else:
            self.request.notify("notifications/tasks/status", self.summary())
        server.note(f"task {status}")

    def ask(self, questions):
        self.questions = dict(questions)
        self.become("input_required")
        self.request.wait(lambda: not self.questions)
        self.become("working")
        return self.answers

    def run(self, work):
        try:
            result = work()
            self.outcome = {"result": {"resultType": "complete", **result} if self.request.modern else result}
            self.become("completed")
        except Refusal as refusal:
            self.outcome = {"error": refusal.error}
            self.become("failed")
        except Cancelled:
            pass


class Tasks:
    def __init__(self, server):
        self.server = server
        self._tasks = {}
        # Every server counts from one, so the ids of two servers collide unless a gateway maps them.
        self._numbers = itertools.count(1)
        self.handlers = {
            "tasks/get": self._get,
            "tasks/cancel": self._cancel,
            "tasks/update": self._update,
            "tasks/result": self._result,
            "tasks/list": self._list,
        }

    def start(self, request, work, required=False):
        """Run `work` as a task if the client allows it, and otherwise at once."""
        wanted = (
            TASKS in request.capabilities.get("extensions", {})
            if request.modern
            else "task" in request.params
        )
        if not wanted:
            if required:
                raise _undeclared() if request.modern else Refusal(-32601, "This tool runs only as a task")
            return work()
        task = request.task = Task(f"task-{next(self._numbers)}", request)
        self._tasks[task.id] = task
        created = {"resultType": "task", **task.summary()} if request.modern else {"task": task.summary()}
        reply = request.send

        def send_then_work(message):
            reply(message)
            request.send = request.peer.send
            threading.Thread(target=task.run, args=[work], daemon=True).start()

        request.send = send_then_work
        return created

    def _find(self, request, modern=None):
        if modern not in (None, request.modern):
            raise Refusal(-32601, f"Method not found: {request.method}")
        require_extension(request)
        if request.params.get("taskId") not in self._tasks:
            raise Refusal(-32602, "No such task")
        return self._tasks[request.params["taskId"]]

    def _get(self, request):
        task = self._find(request)
        return task.details() if request.modern else task.summary()

    def _cancel(self, request):
        task = self._find(request)
        if not task.outcome:
            task.request.cancel()
            task.become("cancelled")
        return {} if request.modern else task.summary()

    def _update(self, request):
        task = self._find(request, modern=True)
        for key, answer in request.params.get("inputResponses", {}).items():
            if key in task.questions:
                task.answers[key] = answer
                del task.questions[key]
        self.server.note("task updated")
        return {}

    def _result(self, request):
        task = self._find(request, modern=False)
        request.wait(lambda: task.status in ("completed", "failed", "cancelled"))
        if "result" not in task.outcome:
            raise Refusal(**task.outcome.get("error", {"code": -32602, "message": "The task was cancelled"}))
        return {**task.outcome["result"], "_meta": task.related}

    def _list(self, request):
        if request.modern:
            raise Refusal(-32601, "Method not found: tasks/list")
        return {"tasks": [task.summary() for task in self._tasks.values()]}


def require_extension(request):
    if request.modern and TASKS not in request.capabilities.get("extensions", {}):
        raise _undeclared()


def _undeclared():
    return Refusal(-32021, "The client lacks tasks", {"requiredCapabilities": {"extensions": {TASKS: {}}}})
