// Calls each server three times with the TypeScript SDK. Takes entries as JSON, and prints what each call gave.
// Arguments: the seconds without any outcome after which the rest are given up, and the folder that holds node_modules.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

const [seconds, tools] = process.argv.slice(2);
const load = (name) => createRequire(`${tools}/`)(`@modelcontextprotocol/${name}`);
const merged = (...names) => Object.assign({}, ...names.map(load));
const v1 = merged(...["index", "sse", "streamableHttp", "stdio"].map((name) => `sdk/client/${name}.js`));
const v2 = merged("client", "client/stdio");
const textOf = (error) => `${error.message} ${JSON.stringify(error.data)}`;

let progress = 0;
const stalled = (async () => {
  for (let seen = -1; seen < progress || !progress; await sleep(seconds * 1000)) seen = progress;
  return "timed out";
})();

async function outcomesOf({ command, args, url, headers, transport, mode }) {
  const outcomes = [];
  const { Client, SSEClientTransport, StreamableHTTPClientTransport, StdioClientTransport } = mode === "v1" ? v1 : v2;
  const client = new Client({ name: "sdk", version: "1" }, { versionNegotiation: { mode } });
  const Remote = transport === "sse" ? SSEClientTransport : StreamableHTTPClientTransport;
  const work = async () => {
    await client.connect(
      command ? new StdioClientTransport({ command, args }) : new Remote(new URL(url), { requestInit: { headers } }),
    );
    await client.listTools();
    while (outcomes.length < 3) {
      outcomes.push(await client.callTool({ name: "work" }).then(({ content }) => content[0].text, textOf));
      progress++;
    }
  };
  const rest = await Promise.race([work().catch(textOf), stalled]);
  const found = [...outcomes, rest, rest, rest].slice(0, 3);
  await client.close();
  return found;
}

const entries = Object.entries(JSON.parse(readFileSync(0, "utf8")));
const results = await Promise.all(entries.map(async ([name, entry]) => [name, await outcomesOf(entry)]));
process.stdout.write(JSON.stringify(Object.fromEntries(results)), () => process.exit());
