// A TypeScript SDK client that knows only the URL: node sdk_client.mjs TOOLS v1|v2 URL
// It prints where the browser must go, and then who it is, before and after a refresh.
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const [tools, version, url] = process.argv.slice(2);
const require = createRequire(`${tools}/`);
const { Client, StreamableHTTPClientTransport } =
  version === "v2"
    ? require("@modelcontextprotocol/client")
    : {
        ...require("@modelcontextprotocol/sdk/client/index.js"),
        ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
      };

const listener = createServer((_, response) => response.end("Done")).listen(0, "127.0.0.1");
await once(listener, "listening");
const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: {
    client_name: "TypeScript SDK",
    redirect_uris: [redirectUrl],
    token_endpoint_auth_method: version === "v2" ? "client_secret_basic" : undefined,
  },
  redirectToAuthorization: (target) => console.log(target.href),
};
for (const name of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
  authProvider[name] = () => kept[name];
  authProvider[`save${name[0].toUpperCase()}${name.slice(1)}`] = (value) => void (kept[name] = value);
}

const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const newClient = () => new Client({ name: "test", version: "1" });
const [first, arrival] = [transport(), once(listener, "request")];
await newClient().connect(first).catch((error) => {
  if (!/unauthorized/i.test(error.name + error.message)) throw error;
});
const answer = new URL((await arrival)[0].url, redirectUrl).searchParams;
await first.finishAuth(version === "v2" ? answer : answer.get("code"));

const client = newClient();
await client.connect(transport());
for (const _ of [1, 2]) {
  const result = await client.callTool({ name: "a__inspect", arguments: { env: ["WHO"] } });
  console.log(result.structuredContent.env.WHO);
  kept.tokens.access_token = "spoiled";
}
process.exit(0);
