"""Random histories of overlapping calls, checked against a model that knows no keys, flights or stores.

Each answer says who it was made for and at which step the server read it. The model keeps, for each
thing that can be asked, the earliest step that an answer may come from.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass

import msgspec
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.cache.stage import Server, Stage, is_hit
from trunkline.config.models import CacheConfig
from trunkline.protocol.errors import ServerFailure

BRIEF = 0.02
USERS = ["ann", "bob"]
# Only "brief" expires during a test.
THINGS = ["lasting", "brief", "doc://a"]
gateways, users, things = st.integers(0, 1), st.sampled_from(USERS), st.sampled_from(THINGS)


@dataclass
class Asked:
    task: asyncio.Task
    user: str
    # None for a write.
    thing: str | None
    refresh: bool
    earliest: int
    expired: set


class History(RuleBasedStateMachine):
    def __init__(self, url, seen):
        super().__init__()
        self.seen = seen
        self.runner = asyncio.Runner()
        self.step = 0
        self.earliest = Counter()
        self.asked, self.held = [], []
        self.brief_answers, self.expired = set(), set()
        self.runner.run(self.begin(url))

    async def begin(self, url):
        rules = {"cache": {"lasting": 600, "brief": BRIEF}, "cache_resources": {"doc://*": 600}}
        self.stages = [Stage(url, **rules) for _ in range(2 if url else 1)]
        self.servers = {user: Server(self.stages[0].settings, user) for user in USERS}
        for server in self.servers.values():
            server.hold()
        for stage in self.stages:
            await stage.cache.clear(None)

    def teardown(self):
        try:
            while self.held:
                self.answer(0, "result")
            assert not self.asked, "a caller was left waiting"
        finally:
            for stage in self.stages:
                self.runner.run(stage.cache.close())
            self.runner.close()

    def do(self, action):
        async def step():
            self.step += 1
            action()
            for stage in self.stages * 2:
                await stage.settle()
            self.take_requests()
            self.check_answers()

        self.runner.run(step())

    def take_requests(self):
        for user, server in self.servers.items():
            while not server.held.empty():
                request = server.held.get_nowait()
                params = msgspec.json.decode(msgspec.json.encode(request.call.params))
                thing = params.get("name") or params["uri"]
                self.held.append((request, {"user": user, "thing": thing, "step": self.step}))
        self.held = [held for held in self.held if not held[0].reply.done()]

    def check_answers(self):
        for asked in [asked for asked in self.asked if asked.task.done()]:
            self.asked.remove(asked)
            if asked.task.cancelled() or isinstance(asked.task.exception(), ServerFailure):
                result = None
            else:
                result = asked.task.result()
            if asked.thing is None:
                self.outdate_all()
            elif result:
                assert (result["user"], result["thing"]) == (asked.user, asked.thing), "foreign"
                assert result["step"] >= asked.earliest, "stale"
                assert result["step"] not in asked.expired or asked.thing != "brief", "expired"
                self.seen["hit" if is_hit(result) else "miss"] += 1
                if asked.refresh:
                    self.refreshed(asked, result["step"])

    def refreshed(self, asked, step):
        self.earliest[asked.user, asked.thing] = max(self.earliest[asked.user, asked.thing], step)

    def outdate_all(self):
        self.earliest = Counter({(user, thing): self.step for user in USERS for thing in THINGS})

    def start(self, gateway, user, thing, refresh=False):
        stage = self.stages[gateway % len(self.stages)]
        server = self.servers[user]
        if thing is None:
            task = stage.write(server=server, user=user)
            self.outdate_all()
        elif "://" in thing:
            task = stage.read(thing, server=server, user=user, refresh=refresh)
        else:
            task = stage.get(tool=thing, server=server, user=user, refresh=refresh)
        earliest = self.step if refresh else self.earliest[user, thing]
        self.asked.append(Asked(task, user, thing, refresh, earliest, set(self.expired)))

    @rule(gateway=gateways, user=users, thing=things, refresh=st.sampled_from([False, False, True]))
    def call(self, gateway, user, thing, refresh):
        self.do(lambda: self.start(gateway, user, thing, refresh))

    @rule(gateway=gateways, thing=things)
    def everyone_calls(self, gateway, thing):
        for user in USERS:
            self.call(gateway, user, thing, False)

    @rule(first=gateways, second=gateways, user=users, thing=things)
    def overtake(self, first, second, user, thing):
        self.call(first, user, thing, True)
        self.call(second, user, thing, True)
        self.answer_newest_first_and_ask_again(first)

    @rule(gateway=gateways, user=users)
    def write(self, gateway, user):
        self.do(lambda: self.start(gateway, user, None))

    @rule(which=st.integers(0, 9), how=st.sampled_from(["result", "result", "error", "failure"]))
    def answer(self, which, how):
        # Not a precondition: what is held depends on the real clock, and those must be repeatable.
        if not self.held:
            return
        request, result = self.held[which % len(self.held)]
        if result["thing"] == "brief":
            self.brief_answers.add(result["step"])
        reply = ServerFailure("down") if how == "failure" else {**result, "isError": how == "error"}
        self.do(lambda: request.answer(reply))

    @rule(gateway=gateways)
    def answer_newest_first_and_ask_again(self, gateway):
        for which in reversed(range(len(self.held))):
            _, result = self.held[which]
            self.answer(which, "result")
            if result["thing"] in THINGS:
                self.call(gateway, result["user"], result["thing"], False)

    @rule(which=st.integers(0, 9))
    def leave(self, which):
        if self.asked:
            self.do(self.asked[which % len(self.asked)].task.cancel)

    @rule()
    def expire(self):
        if self.brief_answers - self.expired:
            self.runner.run(self.stages[0].age(BRIEF * 1.1))
            self.expired |= self.brief_answers

    @rule(changed=st.booleans(), megabytes=st.sampled_from([0.006, 64]))
    def reload(self, changed, megabytes):
        def action():
            for stage in self.stages:
                stage.cache.reconfigure(
                    msgspec.structs.replace(stage.config, cache=CacheConfig(max_megabytes=megabytes))
                )
            if changed:
                self.stages[0].cache.invalidate("s")
                self.outdate_all()

        self.do(action)


def test_no_answer_is_stale_or_foreign(store_url):
    seen = Counter()
    options = settings(
        max_examples=60 if store_url else 100,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: History(store_url, seen), settings=options)
    print(seen)
    assert min(seen["hit"], seen["miss"]) > 50, "the histories hardly used the cache"
