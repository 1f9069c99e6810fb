// Listing, making and revoking keys.

import { post } from "./api.js";
import { ask, confirm } from "./dialog.js";
import { button, copyable, element, pill } from "./dom.js";
import { day } from "./format.js";

const LIFETIMES = { "90d": "In 90 days", "1d": "In a day", "7d": "In a week", "30d": "In 30 days", "1y": "In a year", "": "Never" };

// `fallback` gets the focus when a key's row has gone. `inUse` is the id of the key that this browser has.
export function keyList(user, keys, fallback, inUse) {
  if (!keys.length) return element("p", { class: "quiet" }, "No keys.");
  return element("ul", { class: "items" }, ...keys.map((key) => keyItem(user, key, fallback, inUse)));
}

function keyItem(user, { id, name, roles, created, expires, problem }, fallback, inUse) {
  const hasEnded = expires && expires < Date.now() / 1000;
  const about = [roles?.join(", "), `made ${day(created)}`, expires ? `${hasEnded ? "ended" : "ends"} ${day(expires)}` : "never ends"];
  async function revoke() {
    const text = `It stops working at once, and so do the calls and browsers that use it.${id === inUse ? " This browser does." : ""}`;
    const act = () => post("console/revoke-key", { user, id });
    if (await confirm(`Revoke the key ${name || id} of ${user}?`, text, "Revoke", act)) fallback.focus();
  }
  return element(
    "li",
    {},
    element(
      "span",
      { class: "what" },
      element("span", {}, element("strong", {}, name || "Unnamed"), " ", element("code", { class: "quiet" }, id)),
      element("span", { class: "quiet" }, problem ?? about.filter(Boolean).join(" · ")),
    ),
    (problem || hasEnded) && pill("warn", problem ? "Not accepted" : "Expired"),
    id === inUse && pill("quiet", "This browser"),
    button("Revoke", revoke, { class: "grave", "aria-label": `Revoke the key ${name || id}` }),
  );
}

// With `roles` to choose from, it is an admin's key for anyone. Without, it is the visitor's own.
export async function makeKey({ roles, user = "", chosen = [] } = {}) {
  const field = (label, input) => element("label", { class: "field" }, label, input);
  const whose = element("input", { required: "", value: user, maxlength: 256, autocomplete: "off" });
  const name = element("input", { maxlength: 100, placeholder: "Such as laptop", autocomplete: "off" });
  const expires = element("select", {}, ...Object.entries(LIFETIMES).map(([value, text]) => element("option", { value }, text)));
  const boxes = roles?.map((role) => element("input", { type: "checkbox", value: role, checked: chosen.includes(role) && "" }));
  const choice = boxes?.map((box) => element("label", {}, box, ` ${box.value}`));
  let secret;
  async function act() {
    const wanted = { name: name.value.trim(), expires: expires.value };
    if (roles) Object.assign(wanted, { user: whose.value.trim(), roles: boxes.filter((box) => box.checked).map((box) => box.value) });
    ({ secret } = await post(roles ? "console/add-key" : "console/add-own-key", wanted));
  }
  const body = [
    roles && field("User", whose),
    roles && element("fieldset", { class: "choices" }, element("legend", {}, "Roles"), ...choice),
    field("What it is for", name),
    field("Ends", expires),
  ];
  if (!(await ask({ title: "Make a key", body, verb: "Make the key", act }))) return;
  dispatchEvent(new Event("changed"));
  const note = element("p", {}, "Copy it now. The gateway does not keep it, and cannot show it again.");
  await ask({ title: roles ? `The key of ${whose.value}` : "Your new key", body: [note, copyable(secret, "the key")], verb: "Done", cancel: null });
}
