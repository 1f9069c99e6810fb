"""FastMCP's proxy, run by FastMCP's own Python with the settings given as JSON."""

import json
import sys

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


def make_transport(server):
    return server.get("url") or StdioTransport(server["command"], server["args"])


def make_proxy(target, settings):
    """Import a feature only when it is used, so that the others cost no start-up time or memory."""
    auth = None
    if key := settings.get("key"):
        from fastmcp.server.auth.providers.jwt import StaticTokenVerifier

        auth = StaticTokenVerifier({key: {"client_id": "ada", "scopes": []}})
    if trusted := settings.get("jwt"):
        from fastmcp.server.auth.providers.jwt import JWTVerifier

        auth = JWTVerifier(
            jwks_uri=trusted["jwksUrl"], issuer=trusted["issuer"], audience=trusted["audience"]
        )
    # By default it searches every listed schema for `$ref`.
    proxy = create_proxy(target, auth=auth, dereference_schemas=False)
    if settings["cache"]:
        from fastmcp.server.middleware.caching import ResponseCachingMiddleware

        store = None
        if url := settings.get("redis"):
            from key_value.aio.stores.redis import RedisStore

            store = RedisStore(url=url)
        proxy.add_middleware(ResponseCachingMiddleware(cache_storage=store, max_item_size=8_000_000))
    elif settings["tools"] > 100 and not settings["search"]:
        from fastmcp.server.middleware.caching import ResponseCachingMiddleware

        # Otherwise it asks the server for every list. With few tools, this would only slow its calls.
        proxy.add_middleware(ResponseCachingMiddleware(call_tool_settings={"enabled": False}))
    if settings["search"]:
        from fastmcp.server.transforms.search import BM25SearchTransform

        proxy.add_transform(BM25SearchTransform())
    return proxy


async def serve(settings):
    server = settings["server"]
    mode = "legacy" if settings["server_era"] == "legacy" else "auto"
    # A client that is already connected is reused; otherwise each request makes a session of its own.
    async with Client(make_transport(server), mode=mode) as client:
        # Only the sessions that it makes itself relay progress.
        proxy = make_proxy(make_transport(server) if settings["progress"] else client, settings)
        if settings["front"] == "stdio":
            await proxy.run_stdio_async(show_banner=False, log_level="error")
        else:
            await proxy.run_http_async(
                show_banner=False,
                host="127.0.0.1",
                port=settings["port"],
                log_level="error",
                json_response=not settings["progress"],
            )


uvloop.run(serve(json.loads(sys.argv[1])))
