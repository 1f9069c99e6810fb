// The screen "Activity". It stands still while it is paused, or while a call is open or has the focus.

import { get, latestOnly, session } from "./api.js";
import { byId, cell, element, facts, pill, preformatted, whenTyped, write } from "./dom.js";
import { duration, link, moment, OUTCOMES } from "./format.js";

const MOST_SHOWN = 100;
const FILTERS = ["user", "server", "tool", "outcome"];

const form = byId("activity-filters");
const list = byId("call-list");
const load = latestOnly((query) => get("console/activity", query));
let cursor = "";
let isPaused = false;

const filters = () => Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
const isHeld = () => isPaused || Boolean(list.querySelector("[open], :focus-visible"));

export const activity = {
  period: 1000,

  enter(query) {
    for (const name of FILTERS) form.elements[name].value = query.get(name) ?? "";
    const showsUsers = session.admin && session.hasUsers;
    byId("user-filter").hidden = !showsUsers;
    byId("call-table").classList.toggle("no-users", !showsUsers);
    cursor = "";
  },

  async refresh() {
    showNote();
    if (cursor && isHeld()) return;
    const answer = await load({ ...filters(), cursor });
    if (!answer || (cursor && isHeld())) return;
    cursor = answer.cursor;
    if (answer.isWhole) list.replaceChildren();
    list.prepend(...answer.calls.map(callRow));
    while (list.children.length > MOST_SHOWN) list.lastChild.remove();
    byId("no-calls").hidden = list.children.length > 0;
    write(byId("no-calls"), Object.keys(filters()).length ? "No recent call matches." : "No calls yet. They appear here as they end.");
  },
};

function showNote() {
  const whose = session.admin ? "The latest calls" : "Your latest calls";
  write(byId("activity-note"), isPaused ? "Paused." : isHeld() ? "Held while you read a call." : `${whose}, live.`);
}

function callRow(call) {
  const summary = element(
    "summary",
    { class: "call-row" },
    element("span", { class: "quiet time" }, moment(call.time)),
    element("span", { class: "mono name" }, call.name || call.method),
    cell("User", call.user || "–", "user"),
    cell("Server", call.server || "–"),
    pill(...OUTCOMES[call.outcome]),
    cell("Took", call.cacheHit ? "cached" : duration(call.seconds), "figure"),
    call.cause && element("span", { class: "cause" }, call.cause),
  );
  const node = element("details", {}, summary);
  node.ontoggle = () => {
    if (node.children.length === 1) node.append(callDetails(call));
    showNote();
  };
  return node;
}

function callDetails(call) {
  const known = [
    ["Method", call.method],
    ["Took", duration(call.seconds)],
    ["Call id", call.id],
    ["Client", call.client],
    ["Address", call.address],
    ["Credential", call.credential],
  ];
  const payloads = [["Arguments", call.arguments], ["Result", call.result]]
    .filter(([, text]) => text)
    .map(([title, text]) => element("div", { class: "part" }, element("h2", {}, title), preformatted(text)));
  return element("div", { class: "inside stack" }, facts(known), ...payloads);
}

for (const [value, [, word]] of Object.entries(OUTCOMES)) form.elements.outcome.append(element("option", { value }, word));
form.onsubmit = (event) => event.preventDefault();
whenTyped(form, () => {
  history.replaceState(null, "", link("activity", filters()));
  cursor = "";
  dispatchEvent(new Event("changed"));
});
byId("pause").onclick = () => {
  isPaused = !isPaused;
  write(byId("pause"), isPaused ? "Resume" : "Pause");
  showNote();
};
