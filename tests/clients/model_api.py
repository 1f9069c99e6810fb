"""A scripted model behind the four clients' APIs. It runs a client, and reports what the client sent it.

Usage, inside a network namespace: model_api.py JOB REPORT, where JOB holds {"command": […], "calls": …}.
The model makes the given calls, or else calls every MCP tool that it is offered, and then says "done".
"""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# The namespace is the run's own, so the port is always free.
PORT = 8099
# Codex shows its MCP tools only to the JavaScript that the model sends.
_CODEX_SCRIPT = """
const offered = ALL_TOOLS.filter(tool => tool.name.startsWith("mcp__"));
for (const [name, input] of %s ?? offered.map(tool => [tool.name, {}])) {
  try { text(JSON.stringify(await tools[name](input))); } catch (error) { text(String(error)); }
}
text("OFFERED " + offered.map(tool => tool.name).join(" ") + " END");
text("DEFINITIONS " + JSON.stringify(offered).length + " END");
"""


class Model:
    """Answers each request with the next step of the script, as a list of server-sent events."""

    def __init__(self, calls):
        self.calls = calls
        self.requests = []
        self.offered = None
        self._pending = []

    def _next_calls(self, offered, at_once=None):
        if self.offered is None:
            self.offered = list(dict.fromkeys(offered))
            self._pending = [(name, {}) for name in self.offered] if self.calls is None else list(self.calls)
        now = self._pending[:at_once]
        del self._pending[: len(now)]
        return now

    def anthropic(self, body):
        # Tools that Claude loads on demand are named in a message, one a line.
        names = re.findall(r'(?:\\n|"name": ")(mcp__[\w-]+)(?=\\n|")', json.dumps(body))
        calls = self._next_calls(names) if body.get("tools") else []
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(self.requests)}", "role": "assistant", "model": body["model"]}
        yield {
            "type": "message_start",
            "message": message | {"type": "message", "content": [], "usage": usage},
        }
        blocks = [
            (
                {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(arguments)},
            )
            for index, (name, arguments) in enumerate(calls)
        ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": "done"})]
        for index, (block, delta) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": "tool_use" if calls else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": usage}
        yield {"type": "message_stop"}

    def responses(self, body):
        if len(self.requests) == 1:
            script = _CODEX_SCRIPT % json.dumps(self.calls)
            item = {"type": "custom_tool_call", "call_id": "call_1", "name": "exec", "input": script}
        else:
            if found := re.search(r"OFFERED ([\w -]*) END", json.dumps(body)):
                self.offered = found[1].split()
            item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": "done"}],
            }
        yield {"type": "response.created", "response": {"id": "response"}}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": {"id": "response"}}

    def gemini(self, body):
        names = [
            each["name"] for tool in body.get("tools", ()) for each in tool.get("functionDeclarations", ())
        ]
        calls = self._next_calls(name for name in names if name.startswith("mcp_")) if names else []
        parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in calls]
        content = {"role": "model", "parts": parts or [{"text": "done"}]}
        yield {"candidates": [{"content": content, "finishReason": "STOP"}]}

    def chat(self, body):
        # OpenCode's own tools have no underscore, or are about MCP resources.
        names = [tool["function"]["name"] for tool in body.get("tools", ())]
        offered = [name for name in names if "_" in name and "mcp_resource" not in name]
        # One at a time, since a refusal also ends the calls that wait beside it.
        calls = self._next_calls(offered, at_once=1) if names else []
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
        call = {"index": 0, "id": f"call_{len(self.requests)}", "type": "function"}
        delta = {"tool_calls": [call | {"function": functions[0]}]} if calls else {"content": "done"}
        yield {"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls" if calls else "stop"}]}


class Endpoint(BaseHTTPRequestHandler):
    """Picks the API by the request's path."""

    def do_POST(self):
        model, path = self.server.model, self.path.partition("?")[0]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        apis = {
            "/messages": model.anthropic,
            "/responses": model.responses,
            ":streamGenerateContent": model.gemini,
            "/chat/completions": model.chat,
        }
        api = next((api for ending, api in apis.items() if path.endswith(ending)), None)
        if api is None:
            self.send_error(404)
            return
        model.requests.append(body)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(body):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def main():
    job = json.loads(Path(sys.argv[1]).read_text())
    subprocess.run([job["ip"], "link", "set", "lo", "up"], check=True)
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Endpoint)
    model = server.model = Model(job["calls"])
    threading.Thread(target=server.serve_forever, daemon=True).start()
    status = subprocess.run(job["command"], stdin=subprocess.DEVNULL, check=False).returncode
    Path(sys.argv[2]).write_text(json.dumps({"offered": model.offered, "requests": model.requests}))
    return status


if __name__ == "__main__":
    sys.exit(main())
