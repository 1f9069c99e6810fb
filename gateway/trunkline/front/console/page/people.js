// The screen "People", for admins.

import { get, latestOnly, post } from "./api.js";
import { confirm } from "./dialog.js";
import { button, byId, cell, element, render, Rows, whenTyped, write } from "./dom.js";
import { callsOf, count, moment, plural } from "./format.js";
import { keyList, makeKey } from "./keys.js";

const load = latestOnly((q) => get("console/people", { q }));
const rows = new Rows(byId("people"), ({ user }) => user, personRow);
let team = { roles: [] };

export const people = {
  period: 30000,

  async refresh() {
    const answer = await load(byId("people-filter").value.trim());
    if (!answer) return;
    team = answer;
    rows.show(team.people);
    const isCut = team.found > team.people.length;
    write(byId("people-count"), isCut ? `The first ${team.people.length} of ${count(team.found)}` : plural(team.found, "user"));
    byId("no-people").hidden = team.found > 0;
    byId("add-key").hidden = !team.hasKeyFile;
  },
};

function personRow({ user }) {
  const summary = element("summary", { class: "person-row" });
  const keys = element("div", {});
  let person;
  async function revoke() {
    const text = "This ends all of their keys, sign-ins, connected accounts and running calls. If your identity provider still knows them, they can sign in again.";
    const act = () => post("console/revoke-user", { user });
    if (await confirm(`Revoke all access of ${user}?`, text, "Revoke", act)) byId("people-filter").focus();
  }
  const another = button("Make another key", () => makeKey({ roles: team.roles, user, chosen: person.roles }));
  const actions = element(
    "div",
    { class: "actions" },
    element("a", { class: "button", href: callsOf({ user }) }, "Their calls"),
    another,
    button("Revoke all access", revoke, { class: "grave" }),
  );
  return {
    node: element("details", {}, summary, element("div", { class: "inside stack" }, keys, actions)),
    show(latest) {
      person = latest;
      another.hidden = !team.hasKeyFile;
      const ways = [person.byProvider && "Company account", person.keys.length && plural(person.keys.length, "key")];
      const cells = [person.admin, person.roles.join(", "), ways.filter(Boolean).join(", "), person.lastCall && moment(person.lastCall)];
      render(summary, cells, ([admin, roles, way, lastCall]) => [
        element("span", { class: "name" }, element("strong", {}, user), admin && element("span", { class: "quiet" }, " admin")),
        cell("Roles", roles || "–"),
        cell("Signs in with", way || "–"),
        cell("Last call", lastCall || "–", "figure"),
      ]);
      render(keys, person.keys, () => keyList(user, person.keys, summary));
    },
  };
}

byId("add-key").onclick = () => makeKey({ roles: team.roles });
whenTyped(byId("people-filter"), () => dispatchEvent(new Event("changed")));
