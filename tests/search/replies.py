"""Reads the replies of `search_tools`."""

import json

from tests.support.clients import DEADLINE, text_of
from tests.support.polling import eventually


async def search(client, query, **options):
    return json.loads(await client.report("search_tools", query=query, **options))


async def ranked(client, query):
    """Return the ranking that answered, and the names that it found."""
    result = await client.call("search_tools", {"query": query})
    return result["_meta"]["trunkline/ranking"], [
        tool["name"] for tool in json.loads(text_of(result))["tools"]
    ]


async def by_meaning(client, query):
    """Return the names found, once the model is ready."""

    async def answer_of_the_model():
        return (found := await ranked(client, query))[0] == "meaning" and found

    return (await eventually(answer_of_the_model, 2 * DEADLINE))[1]
