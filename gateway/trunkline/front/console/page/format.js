// How numbers, times and the gateway's terms are written. A dash stands for no data.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const twoDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const count = orDash((n) => (n >= 1e5 ? compact : n < 10 ? twoDigits : grouped).format(n));
export const percent = orDash((share) => `${Math.round(share * 100)}%`);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
export const duration = orDash((seconds) => {
  const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? [0.001, "ms"];
  return `${count(seconds / size)} ${unit}`;
});

const dated = (options) => {
  const format = new Intl.DateTimeFormat(undefined, options);
  return (seconds) => format.format(seconds * 1000);
};
export const day = dated({ dateStyle: "medium" });
const timeOfDay = dated({ timeStyle: "medium", hourCycle: "h23" });
export const moment = (seconds) =>
  day(seconds) === day(Date.now() / 1000) ? timeOfDay(seconds) : `${day(seconds)}, ${timeOfDay(seconds)}`;

// Each is a tone and a word.
export const STATES = {
  ready: ["good", "Running"],
  starting: ["warn", "Starting"],
  stopped: ["quiet", "On demand"],
  backoff: ["bad", "Failing"],
  failing: ["bad", "Failing"],
  disabled: ["quiet", "Turned off"],
};
export const OUTCOMES = {
  ok: ["good", "OK"],
  tool_error: ["warn", "Tool error"],
  error: ["bad", "Error"],
  failed: ["bad", "Server failed"],
  refused: ["warn", "Refused"],
  limited: ["warn", "Over a limit"],
  cancelled: ["quiet", "Cancelled"],
};

export const isFailing = (server) => STATES[server.state]?.[0] === "bad";
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// The address of a screen, with what it is to show.
export const link = (screen, query) => `#${screen}?${new URLSearchParams(query)}`;

// The address of one user's or server's calls. The quotes keep out those of a longer name.
const whole = (name) => (name ? `"${name}"` : "");
export const callsOf = ({ user, server, outcome = "" }) => link("activity", { user: whole(user), server: whole(server), outcome });
