// Signs in, shows the screen that the address names, and keeps it fresh while the tab is in view.

import { activity } from "./activity.js";
import { explain, loadSession, session, signIn, signOut } from "./api.js";
import { byId, write } from "./dom.js";
import { people } from "./people.js";
import { refreshHealth, servers, showHealth } from "./servers.js";
import { tryTool } from "./try.js";
import { you } from "./you.js";

// A screen is { enter(query), refresh(), period }. `period` is the milliseconds between refreshes.
const SCREENS = { servers, activity, try: tryTool, people, you };
const HEALTH_MS = 10000;
const RETRY_MS = 2000;

let current = null;
let timer;
let healthAt = 0;

const isOffered = (name) =>
  Object.hasOwn(SCREENS, name) && ({ servers: session.admin, people: session.admin && session.hasUsers }[name] ?? true);

function route(takesFocus) {
  const [wanted, query] = location.hash.slice(1).split("?");
  if (wanted.startsWith("token=")) return start();
  if (session.user === undefined) return;
  const name = isOffered(wanted) ? wanted : session.admin ? "servers" : "you";
  for (const tab of byId("tabs").children) {
    const its = tab.hash.slice(1);
    tab.hidden = !isOffered(its);
    tab.ariaCurrent = its === name ? "page" : null;
    byId(`${its}-screen`).hidden = its !== name;
    if (its === name) document.title = `${tab.textContent} · Trunkline`;
  }
  if (takesFocus && current !== SCREENS[name]) byId(`${name}-screen`).querySelector("h1").focus();
  current = SCREENS[name];
  current.enter?.(new URLSearchParams(query));
  poll();
}

async function poll() {
  clearTimeout(timer);
  if (!current || document.hidden) return;
  const screen = current;
  let period = screen.period;
  try {
    await screen.refresh();
    if (session.admin && screen !== servers && Date.now() - healthAt > HEALTH_MS) {
      await refreshHealth();
      healthAt = Date.now();
    }
    showTrouble("");
  } catch (error) {
    if (error.status === 401) return;
    // The visitor may have lost a role.
    if (error.status === 403 && session.admin) return location.reload();
    showTrouble(explain(error));
    [period, healthAt] = [RETRY_MS, 0];
  }
  clearTimeout(timer);
  timer = setTimeout(poll, period);
}

function showTrouble(text) {
  write(byId("trouble"), text && current ? `${text.replace(/\.$/, "")}. What you see may be out of date.` : text);
  if (text && session.admin) showHealth("quiet", "Unknown");
}

function showSignIn(refusal) {
  byId("sign-in").hidden = false;
  for (const way of ["provider", "key", "link"]) byId(`with-${way}`).hidden = !session.ways.includes(way);
  byId("with-key").querySelector("button").classList.toggle("primary", byId("with-provider").hidden);
  write(byId("refusal"), refusal ?? "");
  document.title = "Sign in · Trunkline";
  (byId("with-provider").hidden ? byId("key") : byId("with-provider")).focus();
}

async function start() {
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  let refusal;
  if (token) {
    history.replaceState(null, "", location.pathname);
    await signIn(token).catch((error) => (refusal = explain(error)));
  }
  try {
    await loadSession();
  } catch (error) {
    showTrouble(explain(error));
    return setTimeout(start, RETRY_MS);
  }
  showTrouble("");
  if (session.user === undefined) return showSignIn(refusal ?? session.problem);
  byId("sign-in").hidden = true;
  byId("tabs").hidden = false;
  byId("sign-out").hidden = !session.ways.length;
  route(false);
}

byId("with-key").onsubmit = async (event) => {
  event.preventDefault();
  try {
    await loadSession();
    await signIn(byId("key").value);
    byId("key").value = "";
    await start();
    if (session.user === undefined) showSignIn(session.problem ?? "The browser has not kept the sign-in. Allow cookies.");
    else document.querySelector(".screen:not([hidden]) h1").focus();
  } catch (error) {
    write(byId("refusal"), explain(error));
  }
};

// A reload leaves nothing of one person's on the page for the next.
byId("sign-out").onclick = () =>
  signOut().then(
    () => location.replace(location.pathname),
    (error) => showTrouble(explain(error)),
  );
addEventListener("signedout", () => current && location.reload());
addEventListener("hashchange", () => route(true));
addEventListener("changed", poll);
document.addEventListener("visibilitychange", poll);
start();
