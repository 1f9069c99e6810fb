// One server: its row, and the details that open below it.

import { explain, get, latestOnly, post } from "./api.js";
import { changesView } from "./changes.js";
import { confirm } from "./dialog.js";
import { button, cell, element, facts, preformatted, render, shape, write } from "./dom.js";
import { callsOf, count, duration, isFailing, moment, percent, STATES } from "./format.js";
import { toolTable } from "./tool-table.js";

const FIGURES = ["Calls/min", "Errors", "Median", "Tools", "Tokens"];
const TREND_HEIGHT = 18;
const CHANGES_MS = 15000;

export class ServerRow {
  constructor(name, query) {
    this.name = name;
    this.changesAt = 0;
    this.load = latestOnly(() => get("console/server", { name, q: query() }));
    this.transport = element("span", { class: "quiet" });
    this.state = element("span", { class: "pill" });
    this.trend = shape("path", {});
    this.figures = FIGURES.map(() => element("span", {}));
    this.summary = element(
      "summary",
      { class: "server-row" },
      element("span", { class: "name" }, element("strong", {}, name), " ", this.transport),
      this.state,
      shape("svg", { class: "trend", viewBox: `0 0 72 ${TREND_HEIGHT}`, "aria-hidden": true }, this.trend),
      ...FIGURES.map((label, i) => cell(label, this.figures[i], "figure")),
    );
    this.node = element("details", { ontoggle: () => this.node.open && this.refresh().catch(() => {}) }, this.summary);
  }

  show(server) {
    this.server = server;
    const { calls, errors, median, trend } = server.recent;
    const [tone, word] = STATES[server.state] ?? ["quiet", server.state];
    write(this.transport, server.transport);
    write(this.state, word);
    this.state.dataset.tone = tone;
    const texts = [count(calls), count(errors), duration(median), count(server.tools), count(server.tokens)];
    texts.forEach((text, i) => write(this.figures[i], text));
    this.figures[1].className = errors ? "bad" : "";
    this.figures[2].className = server.slow?.median ? "warn" : "";
    const scale = (TREND_HEIGHT - 1) / Math.max(1, ...trend);
    this.trend.setAttribute("d", trend.map((n, i) => `M${i * 6 + 3} ${TREND_HEIGHT}v${-1 - n * scale}`).join(""));
  }

  setOpen(isOpen) {
    if (isOpen && this.node.open) this.refresh().catch(() => {});
    this.node.open = isOpen;
  }

  reveal() {
    this.node.open = true;
    this.summary.focus();
  }

  async refreshIfSeen() {
    if (!this.node.open || this.node.hidden) return;
    const { top, bottom } = this.node.getBoundingClientRect();
    if (top < innerHeight && bottom > 0) await this.refresh();
  }

  async refresh() {
    const detail = await this.load();
    if (!detail) return;
    const parts = (this.parts ??= this.addParts());
    const { error, failedAt, state } = this.server;
    const lookups = detail.cacheHits + detail.cacheMisses;
    const when = isFailing(this.server) ? `Failed at ${moment(failedAt)}` : "Its last error, now past";
    write(parts.error, error ? `${when}: ${error}` : (detail.disabledReason ?? ""));
    parts.error.dataset.tone = isFailing(this.server) ? "bad" : "quiet";
    parts.restart.hidden = state === "disabled";
    const figures = [
      ["Calls since start", count(detail.calls)],
      ["Errors since start", count(detail.errors)],
      ["Under way", count(detail.inFlight)],
      ["Cache hits", percent(detail.cacheHits / lookups)],
      ["Instances", count(detail.instances)],
      ["Restarts", count(detail.restarts)],
      ["Protocol", detail.revision],
    ];
    render(parts.facts, figures, facts);
    render(parts.output, detail.output, (output) => (output ? [element("h2", {}, "Last output"), preformatted(output)] : []));
    render(parts.tools, [detail.tools, detail.found], ([tools, found]) => [element("h2", {}, "Tools"), toolTable(tools, found)]);
    // These come from the store, and so are asked for seldom.
    if (this.server.toApprove !== this.toApprove || Date.now() - this.changesAt > CHANGES_MS) await this.refreshChanges();
  }

  async refreshChanges() {
    [this.toApprove, this.changesAt] = [this.server.toApprove, Date.now()];
    const approved = () => {
      this.summary.focus();
      this.refreshChanges();
    };
    try {
      const changes = await get("console/changes", { name: this.name });
      render(this.parts.changes, changes, () => changesView(this.name, changes, approved));
    } catch (error) {
      render(this.parts.changes, explain(error), (text) => element("p", { class: "quiet" }, `Changed tools cannot be shown. ${text}`));
    }
  }

  addParts() {
    const text = "New calls go to a fresh start. Calls under way finish first. What it holds in memory is lost.";
    const restart = () => post("console/restart", { server: this.name });
    const parts = {
      error: element("p", { class: "problem" }),
      facts: element("div", {}),
      restart: button("Restart", () => confirm(`Restart ${this.name}?`, text, "Restart", restart, false)),
      changes: element("div", { class: "part" }),
      output: element("div", { class: "part" }),
      tools: element("div", { class: "part" }),
    };
    const calls = element("a", { class: "button", href: callsOf({ server: this.name }) }, "Its calls");
    const actions = element("div", { class: "actions" }, calls, parts.restart);
    const head = element("div", { class: "heading" }, parts.facts, actions);
    this.node.append(element("div", { class: "inside stack" }, parts.error, head, parts.changes, parts.output, parts.tools));
    return parts;
  }
}
