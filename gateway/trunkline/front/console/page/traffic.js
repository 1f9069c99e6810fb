// The cards about all servers together.

import { Chart } from "./chart.js";
import { byId, element, render } from "./dom.js";
import { count, duration, percent } from "./format.js";

const calls = new Chart(byId("calls"), "Calls", [
  { key: "calls", label: "per second", tone: "accent", format: count },
  { key: "errors", label: "errors per second", tone: "bad", format: count },
]);
const latency = new Chart(byId("latency"), "Latency", [
  { key: "median", label: "median", tone: "accent", format: duration },
  { key: "p95", label: "95th percentile", tone: "second", format: duration },
]);

const reading = (label, value) => element("div", {}, element("dt", { class: "quiet" }, label), element("dd", {}, value));

export function showTraffic({ history, interval, cache }) {
  calls.show(history.map((point) => ({ calls: point.calls / interval, errors: point.errors / interval })), interval);
  latency.show(history, interval);
  render(byId("cache"), cache, ({ hits, misses, secondsSaved }) => [
    element("figcaption", {}, element("strong", {}, "Cache"), element("span", { class: "quiet" }, "since start")),
    element(
      "dl",
      { class: "readings" },
      reading("of cacheable calls were hits", percent(hits / (hits + misses))),
      reading("of server time saved", hits ? duration(secondsSaved) : "–"),
    ),
  ]);
}
