"""Spans, decoded with OTLP's own definitions, and the log as JSON."""

import asyncio
import json
import socket
import sys
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.robustness.remote import remote
from tests.support import scripted
from tests.support.clients import LEGACY, MODERN, Failure, connect
from tests.support.handler import LoopbackServer
from tests.support.polling import eventually
from tests.team.crew import Team

pytestmark = pytest.mark.anyio

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
# A server on the official SDK, which makes spans of its own.
TRACED_SERVER = """
from mcp.server import MCPServer
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider(resource=Resource({"service.name": "behind"}))
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
server = MCPServer("behind")

@server.tool()
def greet(name: str) -> str:
    return name

server.run()
"""


class Collector(LoopbackServer):
    def __init__(self):
        self.spans, self.bodies = [], []
        super().__init__(Receiver)
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.origin, "OTEL_BSP_SCHEDULE_DELAY": "20"}

    async def find(self, service, kind, name):
        def found():
            return [each for by, each in self.spans if (by, each.kind, each.name) == (service, kind, name)]

        await eventually(found)
        return found()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
        self.server.bodies.append(body)
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = attributes(batch.resource)["service.name"]
            self.server.spans += [(service, span) for scope in batch.scope_spans for span in scope.spans]
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(owner):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in owner.attributes}


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.mark.parametrize(("revision", "by"), [(LEGACY, "header"), (MODERN, "_meta")])
async def test_one_trace_runs_from_the_client_through_the_gateway_to_the_server(
    gateways, collector, revision, by
):
    entry = {"command": sys.executable, "args": ["-c", TRACED_SERVER], "env": collector.env}
    gateway = gateways.http({"mcpServers": {"a": entry}}, env=collector.env)
    carrier = {"traceparent": TRACEPARENT}
    async with connect(gateway, revision, headers=carrier if by == "header" else {}) as client:
        await client.call("a__greet", {"name": "Rumpelstiltskin"}, meta=carrier if by == "_meta" else None)
    [served] = await collector.find("trunkline", Span.SPAN_KIND_SERVER, "tools/call a__greet")
    [sent] = await collector.find("trunkline", Span.SPAN_KIND_CLIENT, "tools/call greet")
    [behind] = await collector.find("behind", Span.SPAN_KIND_SERVER, "tools/call greet")
    assert {span.trace_id.hex() for span in (served, sent, behind)} == {TRACE}
    assert served.parent_span_id.hex() == PARENT
    assert (sent.parent_span_id, behind.parent_span_id) == (served.span_id, sent.span_id)
    assert attributes(served).items() >= {
        ("mcp.method.name", "tools/call"),
        ("mcp.protocol.version", revision),
        ("gen_ai.operation.name", "execute_tool"),
        ("gen_ai.tool.name", "a__greet"),
        ("trunkline.server", "a"),
    }
    assert attributes(served)["jsonrpc.request.id"]
    assert attributes(sent)["jsonrpc.request.id"] == attributes(behind)["jsonrpc.request.id"]
    assert [attributes(span)["network.transport"] for span in (served, sent)] == ["tcp", "pipe"]
    assert b"Rumpelstiltskin" not in b"".join(collector.bodies)


async def test_a_remote_servers_span_has_its_address_and_nothing_else_of_its_url(gateways, collector):
    with remote() as far:
        env = {**collector.env, "FAR": f"{far.url}?key=Rumpelstiltskin"}
        async with connect(gateways.stdio({"mcpServers": {"a": {"url": "${FAR}"}}}, env=env)) as client:
            await client.call("a__work")
            [served] = await collector.find("trunkline", Span.SPAN_KIND_SERVER, "tools/call a__work")
            [sent] = await collector.find("trunkline", Span.SPAN_KIND_CLIENT, "tools/call work")
    assert attributes(served)["network.transport"] == "pipe"
    assert attributes(sent).items() >= {
        ("server.address", "127.0.0.1"),
        ("server.port", urlsplit(far.url).port),
        ("network.transport", "tcp"),
        ("network.protocol.name", "http"),
    }
    assert b"Rumpelstiltskin" not in b"".join(collector.bodies)


async def test_failures_and_hits_show_and_no_text_of_a_user_does(gateways, collector):
    config = {"mcpServers": {"a": scripted.entry(cache={"echo": 60})}}
    gateway = gateways.stdio(config, env={**collector.env, "OTEL_SERVICE_NAME": "ours"})
    async with connect(gateway) as client:
        await client.call("a__reply", {"result": {"content": [], "isError": True}})
        for name in ("a__reply", "a__absent"):
            with pytest.raises(Failure):
                await client.call(name, {"error": {"code": 7, "message": "Rumpelstiltskin"}})
        await client.read("a+note://x?X-Amz-Signature=Rumpelstiltskin")
        for _ in range(2):
            await client.call("a__echo")
    await asyncio.to_thread(gateway.stop)
    replies = await collector.find("ours", Span.SPAN_KIND_SERVER, "tools/call a__reply")
    assert [attributes(span)["error.type"] for span in replies] == ["tool_error", "7"]
    assert {span.status.code for span in replies} == {Status.STATUS_CODE_ERROR}
    [unknown] = await collector.find("ours", Span.SPAN_KIND_SERVER, "tools/call")
    assert attributes(unknown)["rpc.response.status_code"] == "-32602"
    assert "error.type" not in attributes(unknown) and unknown.status.code == Status.STATUS_CODE_UNSET
    echoes = await collector.find("ours", Span.SPAN_KIND_SERVER, "tools/call a__echo")
    assert [attributes(span)["trunkline.cache_hit"] for span in echoes] == [False, True]
    assert len(await collector.find("ours", Span.SPAN_KIND_CLIENT, "tools/call echo")) == 1
    assert b"Rumpelstiltskin" not in b"".join(collector.bodies)


async def test_a_collector_that_never_answers_holds_up_neither_calls_nor_the_end(gateways):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
            "OTEL_BSP_MAX_QUEUE_SIZE": "16",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "4",
        }
        gateway = gateways.stdio({"mcpServers": {"a": scripted.entry()}}, env=env)
        async with connect(gateway) as client:
            assert [await client.report("a__echo", n=n) for n in range(50)] == [{"n": n} for n in range(50)]
        began = time.monotonic()
        await asyncio.to_thread(gateway.stop)
        # The library's own shutdown would wait for 30 s.
        assert time.monotonic() - began < 20
        assert gateway.process.returncode == 0


async def test_without_an_endpoint_the_context_passes_unchanged_and_nothing_loads(gateways):
    gateway = gateways.stdio({"mcpServers": {"a": scripted.entry()}}, env={"PYTHONPROFILEIMPORTTIME": "1"})
    async with connect(gateway) as client:
        result = await client.call("a__inspect", meta={"traceparent": TRACEPARENT})
    assert result["structuredContent"]["params"]["_meta"]["traceparent"] == TRACEPARENT
    gateway.wait_for_log("trunkline.gateway")
    assert "opentelemetry" not in gateway.log


async def test_the_log_can_be_one_json_object_a_line(gateways):
    gateway = gateways.stdio({"mcpServers": {"a": scripted.entry()}}, "--log-format", "json")
    async with connect(gateway) as client:
        await client.call("a__crash", {"stderr": 'say "é"\x1b[0m tlk_' + "0" * 64})
    gateway.wait_for_log("exited with code 1; last output.*\n")
    lines = [json.loads(line) for line in gateway.log.splitlines()]
    assert all(line["time"].endswith("Z") for line in lines)
    assert {"info", "warning"} <= {line["level"] for line in lines}
    assert any('say "é"\x1b[0m tlk***' in line["message"] for line in lines)


async def test_the_audit_line_the_json_log_and_the_span_share_a_calls_id(gateways, collector, tmp_path):
    team = Team(tmp_path, {"a": scripted.entry()})
    gateway = gateways.stdio(team.path, "--log-format", "json", env=collector.env)
    async with connect(gateway) as client:
        await client.call("a__echo")
        await client.call("a__crash")
    ids = [line["callId"] for line in await team.audited(2)]
    spans = [
        *await collector.find("trunkline", Span.SPAN_KIND_SERVER, "tools/call a__echo"),
        *await collector.find("trunkline", Span.SPAN_KIND_SERVER, "tools/call a__crash"),
    ]
    assert [attributes(span)["trunkline.call_id"] for span in spans] == ids and ids[0] != ids[1]
    assert json.loads(gateway.wait_for_log(r'(?m)^.*"callId".*\n')[0])["callId"] == ids[1]
