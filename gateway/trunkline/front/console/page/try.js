// The screen "Try a tool": find one, fill in its form, answer its questions and read its result.

import { explain, get, latestOnly, post, stream } from "./api.js";
import { ask } from "./dialog.js";
import { byId, element, pill, render, Rows, whenTyped, write } from "./dom.js";
import { count, link, plural } from "./format.js";
import { resultView, visit } from "./result.js";
import { jsonForm, schemaForm } from "./schema-form.js";

const search = latestOnly((q) => get("console/tools", { q }));
const load = latestOnly((name) => get("console/tool", { name }));
const rows = new Rows(byId("tool-list"), ({ name }) => name, toolItem);
let chosen = null;
let tool = null;
let form;
let running = null;

export const tryTool = {
  period: 15000,

  enter(query) {
    const name = query.get("name");
    if (name !== null && name !== chosen) choose(name);
  },

  async refresh() {
    const answer = await search(byId("tool-search").value);
    if (!answer) return;
    rows.show(answer.tools);
    markChosen();
    const { tools, found, total } = answer;
    const shown = found > tools.length ? `The first ${tools.length} of ${count(found)}` : plural(found, "tool");
    write(byId("tool-count"), total ? shown : "You have no tools yet.");
  },
};

function toolItem({ name }) {
  const description = element("span", { class: "quiet" });
  const anchor = element("a", { href: link("try", { name }) }, element("span", { class: "mono" }, name), description);
  return { node: element("li", {}, anchor), anchor, show: (tool) => write(description, tool.description.slice(0, 200)) };
}

// The list is one stop for Tab. The arrow keys move within it.
function markChosen() {
  const stop = rows.has(chosen) ? chosen : rows.keys().next().value;
  for (const [name, { anchor }] of rows) {
    anchor.ariaCurrent = name === chosen ? "true" : null;
    anchor.tabIndex = name === stop ? 0 : -1;
  }
}

async function choose(name) {
  running?.abort();
  chosen = name;
  markChosen();
  byId("result").hidden = true;
  try {
    const answer = await load(name);
    if (!answer) return;
    tool = answer;
  } catch (error) {
    chosen = tool = null;
    write(byId("no-tool"), explain(error));
  }
  byId("no-tool").hidden = Boolean(tool);
  byId("tool-form").hidden = !tool;
  if (!tool) return;
  const { readOnlyHint, destructiveHint } = tool.definition.annotations ?? {};
  write(byId("tool-name"), name);
  write(byId("tool-description"), tool.definition.description ?? "");
  write(byId("run-state"), "");
  render(byId("tool-marks"), [readOnlyHint, destructiveHint], () =>
    readOnlyHint ? pill("good", "Reads only") : pill("warn", destructiveHint ? "Destructive" : "May change things"),
  );
  showForm(false);
  byId("tool-name").focus();
}

function showForm(asJson) {
  form = { ...(asJson ? jsonForm(form.read()) : schemaForm(tool.definition.inputSchema)), asJson };
  byId("tool-fields").replaceChildren(form.isEmpty ? element("p", { class: "quiet" }, "It names no arguments.") : form.node);
  write(byId("as-json"), asJson ? "Start again with the form" : "Edit as JSON");
}

async function run() {
  const { signal } = (running = new AbortController());
  const began = performance.now();
  const body = `{"name":${JSON.stringify(tool.name)},"arguments":${form.read()}}`;
  let outcome = { error: "The connection ended before the result came. The call may have run." };
  showRunning(true, "Running…");
  try {
    for await (const message of stream("console/run", body, signal)) {
      if (message.progress) showProgress(message.progress);
      else if (message.question) answer(message, signal);
      else outcome = { ...message, error: message.error?.message ?? message.error };
    }
  } catch (error) {
    if (error.status) outcome = { error: explain(error) };
    if (error instanceof SyntaxError) outcome = { error: `The result is not valid JSON: ${error.message}` };
  }
  const wasCancelled = signal.aborted;
  // This closes a question that is still open.
  running.abort();
  running = null;
  showRunning(false, wasCancelled ? "Cancelled." : "Done.");
  if (wasCancelled) return;
  byId("result").replaceChildren(...resultView(outcome, (performance.now() - began) / 1000));
  byId("result").hidden = false;
  byId("result").scrollIntoView({ block: "nearest" });
}

function showRunning(isRunning, state) {
  if (document.activeElement === byId("cancel-run")) byId("run").focus();
  byId("run").ariaDisabled = isRunning;
  byId("cancel-run").hidden = !isRunning;
  if (isRunning) byId("result").hidden = true;
  write(byId("run-state"), state);
}

function showProgress({ progress, total, message }) {
  write(byId("run-state"), `Running… ${count(progress)}${total ? ` of ${count(total)}` : ""} ${message ?? ""}`);
}

async function answer({ id, question }, signal) {
  const fields = question.mode === "url" ? null : schemaForm(question.requestedSchema);
  const body = [element("p", { class: "prose" }, String(question.message)), fields?.node ?? visit(question.url)];
  const send = (text) => post("console/answer", `{"id":"${id}","answer":${text}}`);
  const act = () => send(`{"action":"accept"${fields ? `,"content":${fields.read()}` : ""}}`);
  const outcome = await ask({ title: "This call has a question", body, verb: "Accept", act, cancel: null, decline: "Decline", signal });
  // If this does not arrive, the call's own stream says why.
  if (outcome !== true && !signal.aborted) send(`{"action":"${outcome || "cancel"}"}`).catch(() => {});
}

byId("tool-form").onsubmit = (event) => {
  event.preventDefault();
  if (!running) run();
};
byId("cancel-run").onclick = () => running?.abort();
byId("as-json").onclick = () => showForm(!form.asJson);
byId("picker").onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const stops = [byId("tool-search"), ...byId("tool-list").querySelectorAll("a")];
  stops[stops.indexOf(event.target) + step]?.focus();
};
whenTyped(byId("tool-search"), () => dispatchEvent(new Event("changed")));
