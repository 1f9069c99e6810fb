// The screen "Servers", and the health that the top of every screen shows.

import { get, latestOnly, session } from "./api.js";
import { showAttention } from "./attention.js";
import { byId, Rows, whenTyped, write } from "./dom.js";
import { count, duration, isFailing, plural, sum } from "./format.js";
import { ServerRow } from "./server-row.js";
import { showTraffic } from "./traffic.js";

// A search opens the servers that it finds, unless they are more than this.
const MOST_OPENED = 5;
const MANY_SERVERS = 50;

const query = () => byId("filter").value.trim();
const rows = new Rows(byId("servers"), ({ name }) => name, ({ name }) => new ServerRow(name, query));
const findMatches = latestOnly((q) => (q ? get("console/matches", { q }) : null));
let matches = null;
let wanted = null;

export const servers = {
  period: 1000,

  enter(query) {
    wanted = query.get("name");
    if (wanted !== null) [byId("filter").value, matches] = ["", null];
  },

  async refresh() {
    const status = await refreshHealth();
    this.period = status.servers.length > MANY_SERVERS ? 3000 : 1000;
    rows.show(status.servers);
    showAttention(status);
    showTraffic(status);
    showMatches();
    const total = (key) => sum(status.servers.map((server) => server[key]));
    const tools = `${plural(total("tools"), "tool")}, about ${count(total("tokens"))} tokens`;
    write(byId("about"), `${tools} · up ${duration(status.uptime)} · version ${session.version}`);
    if (wanted !== null) {
      rows.get(wanted)?.reveal();
      history.replaceState(null, "", "#servers");
      wanted = null;
    }
    await Promise.all([...rows.values()].map((row) => row.refreshIfSeen()));
  },
};

export async function refreshHealth() {
  const status = await get("status.json");
  const failing = status.servers.filter(isFailing).length;
  if (failing) showHealth("bad", `${failing} of ${status.servers.length} failing`);
  else if (status.auditProblem) showHealth("bad", "Audit trail failing");
  else if (status.configProblem) showHealth("warn", "Config not applied");
  else if (status.servers.some(({ state }) => state === "starting")) showHealth("warn", "Starting");
  else showHealth("good", "Healthy");
  return status;
}

export function showHealth(tone, text) {
  byId("health").hidden = false;
  byId("health").dataset.tone = tone;
  write(byId("health"), text);
}

function showMatches() {
  for (const [name, { node }] of rows) node.hidden = Boolean(matches) && !Object.hasOwn(matches, name);
  byId("no-servers").hidden = [...rows.values()].some(({ node }) => !node.hidden);
  write(byId("no-servers"), rows.size ? "Nothing matches." : "The config has no servers yet. `trunkline add` adds one.");
}

whenTyped(byId("filter"), async () => {
  const found = await findMatches(query()).catch(() => undefined);
  if (found === undefined) return;
  matches = found;
  showMatches();
  const opens = matches && Object.keys(matches).length <= MOST_OPENED;
  for (const row of rows.values()) row.setOpen(Boolean(opens) && !row.node.hidden);
});
