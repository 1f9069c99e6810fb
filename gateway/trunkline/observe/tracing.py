"""Sets up OpenTelemetry from the standard `OTEL_` variables. Without an endpoint, nothing is imported."""

import asyncio
import importlib
import os
import threading
from typing import TYPE_CHECKING

from trunkline.observe.log import logger
from trunkline.version import __version__

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
# How long the last spans may hold up the gateway's end.
_FLUSH_SECONDS = 1.0


def _setting(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")


def start_tracing() -> "TracerProvider | None":
    exporters = _setting("OTEL_TRACES_EXPORTER")
    is_wanted = "otlp" in exporters.split(",") if exporters else _setting(*_ENDPOINTS)
    if not is_wanted or _setting("OTEL_SDK_DISABLED") == "true":
        return None
    is_grpc = _setting(*_PROTOCOLS) == "grpc"
    try:
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        module = f"opentelemetry.exporter.otlp.proto.{'grpc' if is_grpc else 'http'}.trace_exporter"
        exporter = importlib.import_module(module).OTLPSpanExporter()
        resource = Resource.create({"service.version": __version__})
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "trunkline"}))

        class HashedOnce(Resource):
            """A resource that spares the exporter from encoding it as JSON for each span's sake."""

            def __hash__(self) -> int:
                return hashed

        hashed = hash(resource)
        resource = HashedOnce(resource.attributes, resource.schema_url)
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(exporter))
    # The variables may be meant for the client that started the gateway, so neither stops the start.
    except ModuleNotFoundError:
        package = "opentelemetry-exporter-otlp-proto-grpc" if is_grpc else ""
        logger.warning("Sending no spans. For those, run: pip install 'trunkline[otel]' %s", package)
        return None
    except ValueError as error:
        logger.error("Sending no spans: %s. Correct the OTEL_ variables.", error)
        return None
    return provider


async def stop_tracing(provider: "TracerProvider") -> None:
    """The exporter goes on trying a dead collector for many seconds, so it is left behind."""
    flushing = threading.Thread(target=provider.shutdown, daemon=True)
    flushing.start()
    await asyncio.to_thread(flushing.join, _FLUSH_SECONDS)
