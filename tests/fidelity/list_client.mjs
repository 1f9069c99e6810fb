// Prints the names in a gateway's lists as the TypeScript SDK's client reads them.
// Arguments: the folder that holds node_modules; "v1", "legacy" or "auto"; a URL.
import { createRequire } from "node:module";

const [tools, mode, url] = process.argv.slice(2);
const load = (name) => createRequire(`${tools}/`)(`@modelcontextprotocol/${name}`);
const parts = mode === "v1" ? ["sdk/client/index.js", "sdk/client/streamableHttp.js"] : ["client"];
const { Client, StreamableHTTPClientTransport } = Object.assign({}, ...parts.map(load));

const client = new Client({ name: "sdk", version: "1" }, { versionNegotiation: { mode } });
await client.connect(new StreamableHTTPClientTransport(new URL(url)));
const lists = [
  (await client.listTools()).tools,
  (await client.listPrompts()).prompts,
  (await client.listResources()).resources,
];
console.log(JSON.stringify(lists.flat().map((item) => item.name)));
await client.close();
