"""One request to the scripted server. A tool is written once, and this hides which era it serves."""

import itertools
import json
import os
import time

MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"
LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


class Refusal(Exception):
    def __init__(self, code, message, data=None, **more):
        self.error = {"code": code, "message": message, **({} if data is None else {"data": data}), **more}


class InputRequired(Exception):
    def __init__(self, questions, state):
        self.result = {"resultType": "input_required", "inputRequests": questions, "requestState": state}


class Cancelled(Exception):
    pass


class Peer:
    """A connection or a session. `send` reaches it outside any request."""

    def __init__(self, send):
        self.send = send
        self.revision = None
        self.capabilities = {}
        self.log_level = "debug"
        self.subscriptions = set()
        self.running = {}
        self.question_ids = itertools.count()
        self.asked = {}

    def answered(self, message):
        self.asked.pop(message["id"])(message)


# A state is a random key to the answers so far, so a changed one is simply unknown.
_states = {}


class Request:
    def __init__(self, server, peer, message, send, headers):
        self.server, self.peer, self.send, self.headers = server, peer, send, headers
        self.id, self.method = message["id"], message["method"]
        self.params = message.get("params") or {}
        self.meta = self.params.get("_meta") or {}
        self.modern = META + "protocolVersion" in self.meta and MODERN in server.revisions
        self.revision = self.meta[META + "protocolVersion"] if self.modern else peer.revision
        self.capabilities = self.meta.get(META + "clientCapabilities") if self.modern else peer.capabilities
        self.log_level = self.meta.get(META + "logLevel") if self.modern else peer.log_level
        self.cancelled = False
        self.task = None
        self._round = 0
        self._history = None

    def cancel(self):
        with self.server.changed:
            self.cancelled = True
            self.server.changed.notify_all()

    def wait(self, condition, timeout=None):
        with self.server.changed:
            self.server.changed.wait_for(lambda: self.cancelled or condition(), timeout)
        if self.cancelled:
            raise Cancelled

    def sleep(self, seconds):
        end = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= end, seconds)

    def notify(self, method, params):
        self.send({"method": method, "params": params})

    def progress(self, progress, **more):
        if "progressToken" in self.meta:
            token = self.meta["progressToken"]
            self.notify("notifications/progress", {"progressToken": token, "progress": progress, **more})

    def log(self, level, data):
        if self.log_level and LEVELS.index(level) >= LEVELS.index(self.log_level):
            self.notify("notifications/message", {"level": level, "logger": "scripted", "data": data})

    def require(self, capabilities):
        missing = {name: {} for name in capabilities if name not in self.capabilities}
        if missing:
            code = -32021 if self.modern else -32600
            raise Refusal(code, f"The client lacks {', '.join(missing)}", {"requiredCapabilities": missing})

    def ask(self, questions, check=True):
        """Put {key: {method, params}} to the client and return {key: answer}."""
        if check:
            self.require(question["method"].split("/")[0] for question in questions.values())
        if not self.modern:
            return self._ask_now(questions)
        return self.task.ask(questions) if self.task else self._ask_by_retry(questions)

    def _ask_now(self, questions):
        replies, ids = {}, {key: next(self.peer.question_ids) for key in questions}

        def take(message):
            replies[message["id"]] = message
            self.server.note("answered" if "result" in message else "refused")

        for key, question in questions.items():
            params = question.get("params", {})
            if params.get("mode") == "url":
                params = {"elicitationId": f"elicitation-{ids[key]}", **params}
            if self.task:
                params = {**params, "_meta": self.task.related}
            self.peer.asked[ids[key]] = take
            self.send({"id": ids[key], "method": question["method"], "params": params})
        self.wait(lambda: len(replies) == len(ids))
        for reply in replies.values():
            if "error" in reply:
                raise Refusal(-32603, "The question was refused", {"refusal": reply["error"]})
        return {key: replies[id]["result"] for key, id in ids.items()}

    def _ask_by_retry(self, questions):
        """The tool runs again from its start in each round, and meets the answers that it already got."""
        if self._history is None:
            state = self.params.get("requestState")
            if state is not None and state not in _states:
                raise Refusal(-32602, "The request state is not one that this server gave out")
            self._history = list(_states.get(state, []))
            given = self.params.get("inputResponses")
            self._given = given if isinstance(given, dict) else {}
        if self._round == len(self._history):
            given, self._given = self._given, {}
            if not all(isinstance(given.get(key), dict) for key in questions):
                state = json.dumps({"état": os.urandom(8).hex()}, ensure_ascii=False)
                _states[state] = self._history
                raise InputRequired(questions, state)
            self._history.append({key: given[key] for key in questions})
        self._round += 1
        return self._history[self._round - 1]
