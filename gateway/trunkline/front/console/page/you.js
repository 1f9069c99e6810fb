// The screen "You": the visitor's own snippets, accounts, keys and tools.

import { get, session } from "./api.js";
import { showSnippets } from "./connect.js";
import { byId, element, pill, render, write } from "./dom.js";
import { count, day, duration, plural } from "./format.js";
import { keyList, makeKey } from "./keys.js";
import { toolTable } from "./tool-table.js";

const FEW_TOOLS = 12;
const ACCOUNT_STATES = {
  connected: ["good", "Connected", "Manage"],
  expired: ["warn", "Expired", "Connect"],
  "not connected": ["quiet", "Not connected", "Connect"],
};

export const you = {
  period: 30000,

  async refresh() {
    await Promise.all([get("console/snippets").then(showSnippets), get("console/tools").then(showTools), showPerson()]);
  },
};

function showTools({ tools, total }) {
  write(byId("all-tools"), total ? `Search and try all ${count(total)}` : "");
  byId("all-tools").hidden = !total;
  render(byId("own-tools"), [tools.slice(0, FEW_TOOLS), total], ([shown]) => toolTable(shown, total));
}

async function showPerson() {
  if (!session.user) return write(byId("you-facts"), "You may use everything on this gateway.");
  const { user, roles, admin, rate, keys, credential, makesOwnKeys } = await get("console/person");
  const limit = rate && `up to ${plural(rate[0], "call")} in ${duration(rate[1])}`;
  write(byId("you-name"), user);
  write(byId("you-facts"), [roles.length ? `Roles: ${roles.join(", ")}` : "No role", admin && "admin", limit].filter(Boolean).join(" · "));
  byId("your-keys").hidden = false;
  byId("add-own-key").hidden = !makesOwnKeys;
  render(byId("own-keys"), keys, () => keyList(user, keys, byId("keys-title"), credential));
  const accounts = await get("console/accounts");
  byId("your-accounts").hidden = !accounts.length;
  render(byId("accounts"), accounts, () => accounts.map(accountItem));
}

// Its link leads to the gateway's page that connects and disconnects it.
function accountItem({ server, state, since, path }) {
  const [tone, word, verb] = ACCOUNT_STATES[state];
  const about = element("span", { class: "quiet" }, since ? `since ${day(since)}` : "Its tools need an account of yours.");
  const what = element("span", { class: "what" }, element("strong", {}, server), about);
  const action = element("a", { class: "button", href: `.${path}`, "aria-label": `${verb} ${server}` }, verb);
  return element("li", {}, what, pill(tone, word), action);
}

byId("add-own-key").onclick = () => makeKey();
