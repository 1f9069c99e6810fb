// Arithmetic on the gateway's running totals, and how numbers are written. NaN means "no data".

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// A cancelled call is its caller's choice, and no error.
export function tally({ outcomes, buckets, cacheHits, cacheMisses, secondsSaved }) {
  const calls = sum(Object.values(outcomes));
  const errors = calls - outcomes.ok - outcomes.cancelled;
  return { calls, errors, buckets, hits: cacheHits, lookups: cacheHits + cacheMisses, saved: secondsSaved };
}

// Joins two tallies number by number.
export function combine(a, b, join) {
  const joined = (x, y) => (Array.isArray(x) ? x.map((item, i) => join(item, y[i])) : join(x, y));
  return Object.fromEntries(Object.keys(a).map((key) => [key, joined(a[key], b[key])]));
}

export const total = (tallies) => tallies.reduce((a, b) => combine(a, b, (x, y) => x + y));

// An estimate: it takes the calls in one bucket to be spread evenly over it.
export function quantile(buckets, bounds, fraction) {
  let rank = sum(buckets) * fraction;
  for (const [i, count] of buckets.entries()) {
    if (count && rank <= count) {
      const low = bounds[i - 1] ?? 0;
      return low + ((bounds[i] ?? low) - low) * (rank / count);
    }
    rank -= count;
  }
  return NaN;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const twoDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");

export const count = orDash((n) => (n >= 1e5 ? compact : n < 10 ? twoDigits : grouped).format(n));
export const percent = orDash((share) => `${Math.round(share * 100)}%`);

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
export const duration = orDash((seconds) => {
  const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? [0.001, "ms"];
  return `${count(seconds / size)} ${unit}`;
});

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
