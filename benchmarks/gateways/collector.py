"""An OpenTelemetry collector that counts the spans of tool calls."""

import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.load.transports import Failure


class Collector:
    """Keeps the exports as they come, and reads them only between the timed rounds."""

    def __init__(self, stack: ExitStack) -> None:
        self._unread = unread = []
        self._traces: set[bytes] = set()

        class Exports(BaseHTTPRequestHandler):
            """Accepts every export."""

            def do_POST(self) -> None:
                unread.append(self.rfile.read(int(self.headers["content-length"])))
                self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-length: 0\r\n\r\n")

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Exports))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(server.shutdown)
        self.variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            # A gateway that dropped spans would look cheaper than it is.
            "OTEL_BSP_MAX_QUEUE_SIZE": "100000",
            "FASTMCP_TELEMETRY_MODE": "native",
        }

    def expect(self, calls: int) -> None:
        """Wait until every call has a trace here."""
        traces, deadline = self._traces, time.monotonic() + 10
        while len(traces) < calls:
            if self._unread:
                for resource in ExportTraceServiceRequest.FromString(self._unread.pop()).resource_spans:
                    spans = (span for scope in resource.scope_spans for span in scope.spans)
                    traces.update(span.trace_id for span in spans if span.name.startswith("tools/call"))
            elif time.monotonic() > deadline:
                raise Failure(f"only {len(traces)} of {calls} calls were traced")
            else:
                time.sleep(0.01)
