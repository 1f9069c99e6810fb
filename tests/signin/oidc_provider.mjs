// npm's oidc-provider as a company's provider: node oidc_provider.mjs TOOLS REDIRECT_URI
// It prints its issuer. Anyone signs in by name, and POST /leave/NAME deprovisions them.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const [tools, redirectUri] = process.argv.slice(2);
const { default: Provider } = await import(`${tools}/provider/node_modules/oidc-provider/lib/index.js`);
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
// Another host name than the gateway's, so that the browser takes it for another site.
const issuer = `http://localhost:${server.address().port}`;
const gone = new Set();

const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "gateway",
      client_secret: "a secret+/&=",
      redirect_uris: [redirectUri],
      grant_types: ["authorization_code", "refresh_token"],
    },
  ],
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["for tests"] },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  rotateRefreshToken: true,
  pkce: { required: () => true },
  // Its own pages load a font from the internet.
  features: { devInteractions: { enabled: false } },
  ttl: Object.fromEntries(
    ["AccessToken", "Grant", "IdToken", "Interaction", "RefreshToken", "Session"].map((kind) => [kind, 3600]),
  ),
  findAccount: (_, sub) =>
    gone.has(sub)
      ? undefined
      : {
          accountId: sub,
          claims: () => ({ sub, email: `${sub}@example.test`, email_verified: true, groups: ["staff", "dev"] }),
        },
});

const answer = provider.callback();
server.on("request", async (request, response) => {
  if (request.url.startsWith("/leave/")) {
    gone.add(request.url.slice("/leave/".length));
    return response.end();
  }
  if (!request.url.startsWith("/interaction/")) return answer(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end('<form method="post"><input name="login"><button>Log in</button></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("login");
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
});
console.log(`Issuer ${issuer}`);
