// How a server's tool definitions have changed: those that wait for approval, and the latest others.

import { post } from "./api.js";
import { confirm } from "./dialog.js";
import { button, element } from "./dom.js";
import { count, moment, plural, sentence } from "./format.js";

// `onApproved` is called once some have been.
export function changesView(server, { waiting, past, more }, onApproved) {
  async function approve(changes) {
    const act = () => post("console/approve", { server, ids: changes.map(({ id }) => id) });
    const text = "Models will read what it says now, and can call it again.";
    if (await confirm(`Approve ${plural(changes.length, "change")} of ${server}?`, text, "Approve", act, false)) onApproved();
  }
  const action = (change) => button("Approve", () => approve([change]), { "aria-label": `Approve: ${change.summary}` });
  const list = (changes, act) => element("ul", { class: "items" }, ...changes.map((change) => changeItem(change, act?.(change))));
  const all = waiting.length > 1 && button(`Approve these ${waiting.length}`, () => approve(waiting));
  return [
    waiting.length > 0 && element("div", { class: "heading" }, element("h2", { class: "warn" }, "Withheld until you approve"), all),
    waiting.length > 0 && list(waiting, action),
    more > 0 && element("p", { class: "quiet" }, `${count(more)} more follow once these are approved.`),
    past.length > 0 && element("details", { class: "more" }, element("summary", {}, `Its latest changes (${past.length})`), list(past)),
  ];
}

function changeItem({ summary, user, time, differences }, action) {
  const title = element("strong", {}, sentence(summary));
  const about = element("span", { class: "quiet" }, moment(time) + (user ? `, for ${user}` : ""));
  const side = (tone, label, text) =>
    text !== null && element("p", { class: "problem mono", "data-tone": tone }, element("strong", {}, `${label} `), text);
  const shown = differences.map(({ path, before, after }) =>
    element("div", { class: "part" }, element("code", { class: "quiet" }, path), side("quiet", "Was", before), side("warn", "Now", after ?? "gone")),
  );
  return element("li", {}, element("span", { class: "what" }, title, about), action, element("div", { class: "differences part" }, ...shown));
}
