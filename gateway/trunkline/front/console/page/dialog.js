// Modal dialogs. The browser keeps the focus inside one, and gives it back afterwards.

import { explain } from "./api.js";
import { button, element, write } from "./dom.js";

let dialogs = 0;

// Resolves to true once `act` has succeeded, to "decline" for that button, and to false otherwise.
// An error of `act` is shown, and the dialog stays.
export function ask({ title, body, verb, act, isGrave = false, cancel = "Cancel", decline, signal }) {
  const problem = element("p", { class: "problem", role: "alert" });
  const heading = element("h2", { id: `dialog-${++dialogs}` }, title);
  let outcome = false;
  let isActing = false;
  const closeWith = (value) => {
    outcome = value;
    dialog.close();
  };
  async function submit(event) {
    event.preventDefault();
    if (isActing) return;
    isActing = true;
    try {
      await act?.();
      closeWith(true);
    } catch (error) {
      write(problem, explain(error));
    }
    isActing = false;
  }
  // The harmless button comes first, so that it has the focus where there is no field.
  const buttons = [
    cancel && button(cancel, () => closeWith(false)),
    decline && button(decline, () => closeWith("decline")),
    element("button", { class: isGrave ? "primary grave" : "primary" }, verb),
  ];
  const actions = element("div", { class: "actions end" }, ...buttons);
  const form = element("form", { class: "stack", onsubmit: submit }, heading, ...body, problem, actions);
  const dialog = element("dialog", { "aria-labelledby": heading.id }, form);
  signal?.addEventListener("abort", () => closeWith(false));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(outcome);
    };
  });
}

// Asks before an action, and has the screen refreshed after it.
export async function confirm(title, text, verb, act, isGrave = true) {
  const isDone = await ask({ title, body: [element("p", {}, text)], verb, act, isGrave });
  if (isDone) dispatchEvent(new Event("changed"));
  return isDone;
}
