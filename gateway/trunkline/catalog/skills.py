"""The Skills extension. A skill is a set of resources, so it is routed and authorised by their URIs."""

import asyncio
from functools import partial
from itertools import chain
from typing import Any

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.live_lists import read_all
from trunkline.catalog.uris import Uris
from trunkline.core.call import Backend, Call
from trunkline.core.caller import Caller
from trunkline.protocol.links import rewrite_key
from trunkline.protocol.revisions import SKILLS_EXTENSION, UNCACHED
from trunkline.protocol.wire import Fields, fields_of, items_of, text_of


async def list_skills(catalog: Catalog, uris: Uris, call: Call) -> Fields:
    async def skills_of(backend: Backend) -> list[Fields]:
        listing = backend.listing(call.caller)
        if SKILLS_EXTENSION not in fields_of(listing and listing.server_info.capabilities.get("extensions")):
            return []
        return _exposed(uris, call.caller, backend, await read_all(backend.request, call, "skills"))

    backends = catalog.visible(call.caller)
    await catalog.settle(call.caller, "resources", backends)
    # A client rejects a list that has a URI twice, as it would after a cursor that repeats.
    by_uri: dict[str, Fields] = {}
    for skill in chain.from_iterable(await asyncio.gather(*map(skills_of, backends))):
        by_uri.setdefault(skill["uri"], skill)
    return _with_hints({"skills": list(by_uri.values())}, call)


def expose_skills(uris: Uris, call: Call, backend: Backend, result: Fields) -> Fields:
    """Translate the result of `skills/get` or `resources/directory/read`."""
    if "skill" in result:
        result["skill"] = _expose(uris, call.caller, backend, fields_of(result["skill"]))
    if "resources" in result:
        result["resources"] = _exposed(uris, call.caller, backend, items_of(result["resources"]))
    return _with_hints(result, call)


def _exposed(uris: Uris, caller: Caller, backend: Backend, items: list[Any]) -> list[Fields]:
    return [
        _expose(uris, caller, backend, item)
        for item in map(fields_of, items)
        if (uri := text_of(item.get("uri"))) is not None and uris.may_read(caller, backend, uri)
    ]


def _expose(uris: Uris, caller: Caller, backend: Backend, item: Fields) -> Fields:
    exposed = dict(rewrite_key(item, "uri", partial(uris.expose, caller, backend)))
    if files := items_of(item.get("resources")):
        exposed["resources"] = _exposed(uris, caller, backend, files)
    return exposed


def _with_hints(result: Fields, call: Call) -> Fields:
    return {**UNCACHED, **result} if call.client.modern else result
