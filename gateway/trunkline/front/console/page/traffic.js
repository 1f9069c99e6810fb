// The three charts. The gateway keeps only totals; their history is the differences between polls.

import { Chart, SPAN } from "./chart.js";
import { byId } from "./dom.js";
import { combine, count, duration, percent, quantile, tally, total } from "./figures.js";

// The readings are over this many polls, so that they are steady enough to read.
const RECENT = 10;

let bounds = [];
let steps = [];
let previous = null;

const perSecond = (key) => (step) => step[key] / step.seconds;
const latencyAt = (fraction) => (step) => quantile(step.buckets, bounds, fraction);

const calls = new Chart(byId("calls"), "Calls", [
  { label: "per second", tone: "accent", format: count, value: perSecond("calls") },
  { label: "errors per second", tone: "bad", format: count, value: perSecond("errors") },
]);
const latency = new Chart(byId("latency"), "Latency", [
  { label: "median", tone: "accent", format: duration, value: latencyAt(0.5) },
  { label: "95th percentile", tone: "second", format: duration, value: latencyAt(0.95) },
]);
const hitRate = { label: "of cacheable calls", tone: "accent", format: percent, value: (s) => s.hits / s.lookups };
const cache = new Chart(byId("cache"), "Cache hits", [hitRate], 1);

export function showTraffic(status) {
  bounds = status.bounds;
  const totals = { ...total([status.unrouted, ...status.servers].map(tally)), seconds: status.uptime };
  if (previous?.run !== status.run) {
    steps = [];
  } else {
    // Totals fall when a server is removed from the config.
    const step = combine(totals, previous.totals, (now, before) => Math.max(0, now - before));
    steps = [...steps, { ...step, at: status.uptime }].filter(({ at }) => status.uptime - at <= SPAN);
  }
  previous = { run: status.run, totals };

  const recent = steps.length ? total(steps.slice(-RECENT)) : null;
  const median = quantile(totals.buckets, bounds, 0.5);
  calls.show(steps, status.uptime, recent, `${count(totals.calls)} since start`);
  latency.show(steps, status.uptime, recent, totals.calls ? `median ${duration(median)} since start` : "");
  cache.show(steps, status.uptime, recent, totals.hits ? `${duration(totals.saved)} saved since start` : "");
}
