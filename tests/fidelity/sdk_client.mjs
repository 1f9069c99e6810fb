// Drives a gateway with the TypeScript SDK's client, and prints what it saw as JSON.
// Arguments: the folder that holds node_modules; "v1", "legacy" or "auto"; a URL, or a command line.
import { createRequire } from "node:module";

const [tools, mode, target, ...args] = process.argv.slice(2);
const load = (name) => createRequire(`${tools}/`)(`@modelcontextprotocol/${name}`);
const v1 = mode === "v1";
const { Client, StreamableHTTPClientTransport, SSEClientTransport, StdioClientTransport, ...schemas } = Object.assign(
  {},
  ...(v1
    ? ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/client/sse.js", "sdk/client/stdio.js", "sdk/types.js"]
    : ["client", "client/stdio"]
  ).map(load),
);

const client = new Client(
  { name: "sdk", version: "1" },
  { capabilities: { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} }, versionNegotiation: { mode } },
);
const answer = (method, schema, result) => client.setRequestHandler(v1 ? schemas[schema] : method, () => result);
answer("elicitation/create", "ElicitRequestSchema", { action: "accept", content: { name: "Ada" } });
answer("roots/list", "ListRootsRequestSchema", { roots: [{ uri: "file:///projects/one", name: "one" }] });
answer("sampling/createMessage", "CreateMessageRequestSchema", {
  role: "assistant",
  content: { type: "text", text: "Hello" },
  model: "test",
});
const next = (method, schema) =>
  new Promise((resolve) => client.setNotificationHandler(v1 ? schemas[schema] : method, resolve));
const call = (name, values, options) =>
  client.callTool({ name, arguments: values }, ...(v1 ? [undefined, options] : [options]));
const report = async (name, values) => (await call(name, values)).structuredContent;

await client.connect(
  target.startsWith("http:")
    ? new (target.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport)(new URL(target))
    : new StdioClientTransport({ command: target, args, env: process.env }),
);
const modern = !v1 && client.getProtocolEra() === "modern";
const seen = { isModern: modern, tools: (await client.listTools()).tools.map((tool) => tool.name) };

for (const server of ["legacy", "modern"]) {
  const tool = (name) => `${server}__${name}`;
  const uri = `${server}+note://first`;
  const found = (seen[server] = { answers: {}, progress: [] });

  found.region = (await report(tool("inspect"), { region: "Zürich" })).params.arguments.region;
  found.error = await call(tool("reply"), { error: { code: 7, message: "no", data: [1] } }).catch(
    ({ code, data }) => ({ code, data }),
  );
  for (const kind of ["form", "sampling", "roots"]) {
    found.answers[kind] = (await report(tool("ask"), { kind })).answer;
  }
  found.read = (await client.readResource({ uri })).contents;
  found.prompt = (await client.getPrompt({ name: tool("greet") })).messages.length;
  const ref = { type: "ref/prompt", name: tool("greet") };
  found.completion = (await client.complete({ ref, argument: { name: "kind", value: "f" } })).completion.values;

  const abort = new AbortController();
  const onprogress = ({ progress }) => found.progress.push(progress) === 3 && abort.abort();
  await call(tool("progress"), { gate: "g" }, { onprogress, signal: abort.signal }).catch(() => {});
  await call(tool("until"), { event: "cancelled at g" });

  const updated = next("notifications/resources/updated", "ResourceUpdatedNotificationSchema");
  const changed = next("notifications/tools/list_changed", "ToolListChangedNotificationSchema");
  await (modern
    ? client.listen({ toolsListChanged: true, resourceSubscriptions: [uri] })
    : client.subscribeResource({ uri }));
  await call(tool("touch"), { uri: "note://first" });
  found.updated = (await updated).params.uri;
  await call(tool("add"), { name: "added" });
  await changed;
  found.added = (await client.listTools()).tools.some(({ name }) => name === tool("added"));
}

console.log(JSON.stringify(seen));
await client.close();
