"""The Skills extension. A skill is a set of resources, so it is routed and authorised by their URIs."""

import asyncio
from functools import partial
from itertools import chain
from typing import Any

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.live_lists import read_all
from trunkline.catalog.translation import translating_errors
from trunkline.catalog.uris import Uris
from trunkline.core.call import Call
from trunkline.core.caller import Caller
from trunkline.protocol.errors import LimitReached, NotDelivered
from trunkline.protocol.links import rewrite_key
from trunkline.protocol.params import required_text
from trunkline.protocol.revisions import SKILLS_EXTENSION, UNCACHED
from trunkline.protocol.wire import Fields, fields_of, items_of, text_of
from trunkline.upstream.pool import InstancePool


class SkillRoutes:
    def __init__(self, catalog: Catalog, uris: Uris) -> None:
        self._catalog = catalog
        self._uris = uris

    async def list_all(self, call: Call, caller: Caller) -> Fields:
        servers = self._catalog.visible(caller)
        await self._catalog.settle(caller, "resources", servers)
        lists = await asyncio.gather(*(self._list(call, caller, server) for server in servers))
        # A client rejects a list that has a URI twice, as it would after a cursor that repeats.
        by_uri: dict[str, Fields] = {}
        for skill in chain.from_iterable(lists):
            by_uri.setdefault(skill["uri"], skill)
        return _with_hints({"skills": list(by_uri.values())}, call)

    async def _list(self, call: Call, caller: Caller, server: InstancePool) -> list[Fields]:
        shown = server.shown_to(caller)
        extensions = (
            shown.listing.server_info.capabilities.get("extensions") if shown and shown.listing else None
        )
        if SKILLS_EXTENSION not in fields_of(extensions):
            return []
        try:
            instance = server.instance_for(caller)
        except (NotDelivered, LimitReached):
            return []
        return self._exposed(await read_all(instance, call, "skills"), caller, server)

    async def relay(self, call: Call, caller: Caller) -> Fields:
        """Answer `skills/get` or `resources/directory/read`."""
        found = await self._uris.locate(caller, required_text(call.params, "uri"))
        server, call.params["uri"] = found.server, found.original
        with translating_errors(server, partial(self._uris.expose, caller, server)):
            result = await server.instance_for(caller).request(call)
        if "skill" in result:
            result["skill"] = self._expose(fields_of(result["skill"]), caller, server)
        if "resources" in result:
            result["resources"] = self._exposed(items_of(result["resources"]), caller, server)
        return _with_hints(result, call)

    def _exposed(self, items: list[Any], caller: Caller, server: InstancePool) -> list[Fields]:
        return [
            self._expose(item, caller, server)
            for item in map(fields_of, items)
            if (uri := text_of(item.get("uri"))) is not None and self._uris.may_read(caller, server, uri)
        ]

    def _expose(self, item: Fields, caller: Caller, server: InstancePool) -> Fields:
        exposed = dict(rewrite_key(item, "uri", partial(self._uris.expose, caller, server)))
        if files := items_of(item.get("resources")):
            exposed["resources"] = self._exposed(files, caller, server)
        return exposed


def _with_hints(result: Fields, call: Call) -> Fields:
    return {**UNCACHED, **result} if call.client.modern else result
