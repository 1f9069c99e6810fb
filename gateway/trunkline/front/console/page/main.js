// Polls the gateway, and asks for a key when it wants one.

import { showSnippets } from "./connect.js";
import { byId, write } from "./dom.js";
import { duration } from "./figures.js";
import { isFailing, showServers, showTools } from "./servers.js";
import { showTraffic } from "./traffic.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
// The catalog is fetched when a server's state or number of tools changes, and otherwise this often.
const CATALOG_SECONDS = 30;
const KEY = "trunkline-key";

let catalogVersion = null;
let timer;

class Refused extends Error {}

async function get(path) {
  const key = sessionStorage.getItem(KEY);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  const body = await response.json();
  if (response.status === 401 || response.status === 403) throw new Refused(key ? body.error : "");
  if (!response.ok) throw new Error(body.error);
  return body;
}

async function poll() {
  try {
    await refresh();
  } catch (error) {
    if (error instanceof Refused) return askForKey(error.message);
    showHealth("bad", "No answer from the gateway");
    byId("dashboard").classList.add("stale");
  }
  clearTimeout(timer);
  timer = setTimeout(poll, POLL_MS);
}

async function refresh() {
  const status = await get("status.json");
  const outline = status.servers.map(({ name, state, tools }) => [name, state, tools]);
  const version = JSON.stringify([status.run, outline, Math.floor(status.uptime / CATALOG_SECONDS)]);
  const catalog = version === catalogVersion ? null : await get("catalog.json");

  showTraffic(status);
  showServers(status);
  if (catalog) {
    showTools(catalog);
    showSnippets(catalog);
    catalogVersion = version;
  }
  const failing = status.servers.filter(isFailing).length;
  const starting = status.servers.some(({ state }) => state === "starting");
  if (failing) showHealth("bad", `${failing} of ${status.servers.length} failing`);
  else showHealth(...(starting ? ["warn", "Starting"] : ["good", "Healthy"]));
  write(byId("about"), `${status.version} · up ${duration(status.uptime)}`);
  byId("dashboard").classList.remove("stale");
  showSignedIn(true);
}

function showHealth(tone, text) {
  byId("health").hidden = false;
  byId("health").dataset.tone = tone;
  write(byId("health"), text);
  document.title = `${text} · Trunkline`;
}

function showSignedIn(signedIn) {
  byId("sign-in").hidden = signedIn;
  byId("dashboard").hidden = byId("health").hidden = byId("about").hidden = !signedIn;
  byId("sign-out").hidden = !sessionStorage.getItem(KEY);
}

function askForKey(refusal) {
  sessionStorage.removeItem(KEY);
  showSignedIn(false);
  write(byId("refusal"), refusal);
  document.title = "Sign in · Trunkline";
  byId("key").focus();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY, byId("key").value.trim());
  byId("key").value = "";
  poll();
};

byId("sign-out").onclick = () => {
  sessionStorage.removeItem(KEY);
  location.reload();
};

poll();
