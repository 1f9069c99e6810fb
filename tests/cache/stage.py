"""A cache with a server behind it that the test plays, to order events as no real server allows."""

import asyncio
import json

import msgspec
from msgspec import Raw

from trunkline.cache.cache import Cache
from trunkline.config.models import CacheConfig, Config, ServerConfig
from trunkline.core.call import Backend, Call, CallRecord, Client, Route
from trunkline.core.caller import local_caller
from trunkline.core.listing import Listing, ServerInfo
from trunkline.middleware.cache import use_cache
from trunkline.observe.metrics import Metrics
from trunkline.protocol import wire
from trunkline.util import clock

AGE = "trunkline/cacheAgeMs"
_fields = msgspec.json.Decoder(dict[str, Raw])


def received(value):
    """Return an object's fields as they come off the wire."""
    return wire.decode(_fields, value if isinstance(value, bytes) else json.dumps(value).encode())


def is_hit(result):
    return AGE in result.get("_meta", {})


class Sink:
    def __init__(self):
        self.heard = []

    def notify(self, method, params):
        self.heard.append(method)

    async def ask(self, method, params):
        self.heard.append(method)
        return {"action": "accept"}


class Request:
    def __init__(self, call):
        self.call = call
        self.reply = asyncio.get_running_loop().create_future()

    def answer(self, result):
        self.reply.set_result(result)


class Server(Backend):
    """A backend that answers with `respond(call)`, or holds each request when that is None."""

    def __init__(self, config, owner="", modern=False):
        super().__init__(config)
        self.owner = owner
        self.info = ServerInfo("2026-07-28" if modern else "2025-11-25", {"resources": {"subscribe": True}})
        self.watched = set()
        self.calls = 0
        self.respond = lambda call: {"n": self.calls}
        self.held = asyncio.Queue()

    def listing(self, caller):
        return Listing(self.info, {})

    def cache_key(self, caller):
        return f"{self.name}/{self.owner}"

    async def watch(self, caller, uri, seconds):
        self.watched.add(uri)

    def hold(self):
        self.respond = None

    def always(self, result):
        self.respond = lambda call: result

    async def request(self, call):
        self.calls += 1
        call.sending()
        if self.respond:
            result = self.respond(call)
        else:
            request = Request(call)
            self.held.put_nowait(request)
            result = await request.reply
        if isinstance(result, Exception):
            raise result
        return received(result)

    async def next(self):
        return await asyncio.wait_for(self.held.get(), 30)


def new_call(method, params, user="ann", meta=None, sink=None):
    client = Client(user, user, "2025-11-25", False, {})
    return Call(
        method, received(params), received(meta or {}), client, sink or Sink(), local_caller(), CallRecord()
    )


class Stage:
    """One gateway's cache before the server "s". Calls start at once, and return their tasks."""

    def __init__(self, redis=None, megabytes=64, modern=False, **settings):
        self.settings = ServerConfig(name="s", **{"cache": {"get": 600}, **settings})
        self.config = Config(
            servers={"s": self.settings}, redis=redis, cache=CacheConfig(max_megabytes=megabytes)
        )
        metrics = Metrics()
        self.counters = metrics.server("s")
        self.cache = Cache(self.config, metrics)
        self.server = Server(self.settings, modern=modern)

    def get(self, key="k", *, tool="get", read_only=True, server=None, params=None, refresh=False, **caller):
        params = {"name": tool, "arguments": {"key": key}, **(params or {})}
        call = new_call("tools/call", params, meta={"trunkline/refresh": refresh}, **caller)
        return _start(self.send(call, server, tool, read_only))

    def write(self, **options):
        return self.get(tool="set", read_only=False, **options)

    def read(self, uri="doc://a", *, server=None, refresh=False, **caller):
        call = new_call("resources/read", {"uri": uri}, meta={"trunkline/refresh": refresh}, **caller)
        return _start(self.send(call, server, uri))

    async def send(self, call, server, target, read_only=False):
        route = call.route = Route(call.method, server or self.server, target, read_only=read_only)
        call.target = target
        return await use_cache(self.cache, route, route.backend.request)(call)

    async def age(self, seconds):
        """Make the entries older. Redis counts by a clock of its own, which has to be waited for."""
        await asyncio.sleep(seconds) if self.config.redis else clock.advance(seconds)

    async def settle(self):
        """Return once every call started so far has been answered, has joined a flight or has been sent."""
        for _ in range(2):
            for _ in range(5):
                await asyncio.sleep(0)
            # Redis answers in order, so this comes back after the look-ups before it.
            await self.cache.clear("another server")


def _start(request):
    async def plain():
        return json.loads(wire.encode(await request))

    return asyncio.create_task(plain())
