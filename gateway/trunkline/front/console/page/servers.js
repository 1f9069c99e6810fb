// The list of servers. Rows are kept and updated, so that what is open, focused or selected stays so.

import { byId, element, write } from "./dom.js";
import { count, duration, percent, plural, quantile, tally } from "./figures.js";

const TONES = { ready: "good", starting: "warn", backoff: "bad", failing: "bad" };
const FIGURES = ["Tools", "Calls", "Errors", "Median", "Cache hits"];

const rows = new Map();
let tools = new Map();

export const isFailing = (server) => TONES[server.state] === "bad";

class Row {
  constructor(name) {
    this.name = name;
    this.facts = element("span", { class: "quiet" });
    this.state = element("span", { class: "pill" });
    this.figures = FIGURES.map(() => element("span", {}));
    this.error = element("span", { class: "problem" });
    this.tools = element("dl", { class: "tools" });
    const cells = FIGURES.map((label, i) =>
      element("span", { class: "figure" }, element("span", { class: "spoken" }, label), this.figures[i]),
    );
    const title = element("span", { class: "name" }, element("strong", {}, name), this.facts);
    const summary = element("summary", { class: "row" }, title, this.state, ...cells, this.error);
    this.node = element("details", {}, summary, this.tools);
  }

  show(server, bounds) {
    const { calls, errors, hits, lookups } = tally(server);
    const instances = server.instances > 1 && plural(server.instances, "instance");
    const restarts = server.restarts && plural(server.restarts, "restart");
    const revision = server.revision && `MCP ${server.revision}`;
    write(this.facts, [server.transport, revision, instances, restarts].filter(Boolean).join(" · "));
    write(this.state, server.state);
    this.state.dataset.tone = TONES[server.state] ?? "";
    const median = quantile(server.buckets, bounds, 0.5);
    const texts = [count(server.tools), count(calls), count(errors), duration(median), percent(hits / lookups)];
    texts.forEach((text, i) => write(this.figures[i], text));
    this.figures[FIGURES.indexOf("Errors")].classList.toggle("failing", errors > 0);
    const when = server.failedAt ? ` at ${new Date(server.failedAt * 1000).toLocaleString()}` : "";
    write(this.error, server.error ? `Last error${when}: ${server.error}` : "");
    this.error.dataset.tone = isFailing(server) ? "bad" : "";
  }

  // Returns whether the row is listed for its tools rather than for its name.
  list(query) {
    const has = (text) => (text ?? "").toLowerCase().includes(query);
    const named = has(this.name);
    const found = (tools.get(this.name) ?? []).filter((tool) => named || has(tool.name) || has(tool.description));
    const listed = JSON.stringify(found);
    if (listed !== this.listed) {
      this.listed = listed;
      this.tools.replaceChildren(...(found.length ? [] : [element("dd", {}, "No tools are listed.")]));
      for (const { name, description } of found) {
        this.tools.append(element("dt", {}, name), element("dd", { title: description ?? "" }, description ?? ""));
      }
    }
    this.node.hidden = !named && !found.length;
    return !named && found.length > 0;
  }
}

export function showServers({ servers, bounds }) {
  const names = servers.map(({ name }) => name);
  if (JSON.stringify(names) !== JSON.stringify([...rows.keys()])) {
    const kept = names.map((name) => rows.get(name) ?? new Row(name));
    rows.clear();
    for (const row of kept) rows.set(row.name, row);
    byId("servers").replaceChildren(...kept.map(({ node }) => node));
  }
  for (const server of servers) rows.get(server.name).show(server, bounds);
}

export function showTools({ servers }) {
  tools = new Map(servers.map((server) => [server.name, server.tools]));
  applyFilter(false);
}

function applyFilter(typed) {
  const query = byId("filter").value.trim().toLowerCase();
  for (const row of rows.values()) {
    const forItsTools = row.list(query);
    if (typed) row.node.open = forItsTools;
  }
  byId("no-servers").hidden = [...rows.values()].some(({ node }) => !node.hidden);
  write(byId("no-servers"), rows.size ? "Nothing matches." : "The config has no servers yet.");
}

byId("filter").oninput = () => applyFilter(true);
