"""FastMCP's proxy, run by FastMCP's own Python with the settings given as JSON.

A feature is imported only when it is used, so that the others cost no start-up time or memory.
"""

import json
import sys
from pathlib import Path

import uvloop
from fastmcp import Client, FastMCP
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from fastmcp.server.middleware import Middleware


def make_transport(server):
    return server.get("url") or StdioTransport(server["command"], server["args"])


def make_auth(settings):
    auth = None
    if key := settings.get("key"):
        from fastmcp.server.auth.providers.jwt import StaticTokenVerifier

        auth = StaticTokenVerifier({key: {"client_id": "ada", "scopes": []}})
    if trusted := settings.get("jwt"):
        from fastmcp.server.auth.providers.jwt import JWTVerifier

        auth = JWTVerifier(
            jwks_uri=trusted["jwksUrl"], issuer=trusted["issuer"], audience=trusted["audience"]
        )
    if provider := settings.get("provider"):
        from fastmcp.server.auth.oidc_proxy import OIDCProxy
        from key_value.aio.stores.memory import MemoryStore

        auth = OIDCProxy(
            config_url=provider["issuer"] + "/.well-known/openid-configuration",
            strict=False,
            client_id=provider["clientId"],
            client_secret=provider["clientSecret"],
            token_endpoint_auth_method="client_secret_post",
            algorithm="ES256",
            verify_id_token=True,
            extra_authorize_params={"scope": "openid", "nonce": "bench"},
            base_url=f"http://127.0.0.1:{settings['port']}",
            client_storage=MemoryStore(),
            require_authorization_consent=False,
        )
    return auth


def export_spans():
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


class RequireToken(Middleware):
    """Reads the arguments of every call, as Trunkline's plug-in in policy.py does."""

    async def on_call_tool(self, context, call_next):
        if not context.message.arguments.get("token"):
            raise ValueError("Give a token.")
        return await call_next(context)


def make_proxy(target, settings):
    # By default it searches every listed schema for `$ref`.
    proxy = create_proxy(target, auth=make_auth(settings), dereference_schemas=False)
    if settings["spans"]:
        export_spans()
    if settings["plugin"]:
        proxy.add_middleware(RequireToken())
    if settings["guards"]:
        from fastmcp.server.middleware.rate_limiting import RateLimitingMiddleware

        proxy.add_middleware(RateLimitingMiddleware(1_000_000, global_limit=True))
    if settings["code"]:
        from fastmcp.experimental.transforms.code_mode import CodeMode

        proxy.add_transform(CodeMode(execute_tool_name="run_code"))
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


async def run(proxy, settings):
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


async def serve(settings):
    server = settings["server"]
    if settings["openapi"]:
        description = json.loads(Path(server["openapi"]).read_bytes())
        await run(
            FastMCP.from_openapi(description, validate_output=False, dereference_schemas=False), settings
        )
        return
    mode = "legacy" if settings["server_era"] == "legacy" else "auto"
    # A client that is already connected is reused; otherwise each request makes a session of its own.
    async with Client(make_transport(server), mode=mode) as client:
        # Only the sessions that it makes itself relay progress.
        await run(make_proxy(make_transport(server) if settings["progress"] else client, settings), settings)


uvloop.run(serve(json.loads(sys.argv[1])))
