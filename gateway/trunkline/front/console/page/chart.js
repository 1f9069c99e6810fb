// One card of lines over the last minute. Its readings follow the pointer.

import { element, shape, write } from "./dom.js";

export const SPAN = 60;
const HEIGHT = 100;

export class Chart {
  // Each series is { label, tone, format, value(step) }. `ceiling` fixes the scale.
  constructor(card, title, series, ceiling) {
    Object.assign(this, { series, ceiling, steps: [], now: 0, pointer: null });
    this.note = element("span", { class: "quiet" });
    this.scale = element("p", { class: "axis ceiling" });
    this.cursor = shape("path", { class: "cursor" });
    this.parts = series.map(({ tone }) => ({
      reading: element("dd", {}),
      area: shape("path", { class: "area", "data-tone": tone }),
      line: shape("path", { class: "line", "data-tone": tone }),
    }));
    const plot = shape(
      "svg",
      { class: "plot", viewBox: `0 0 ${SPAN} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true },
      shape("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${SPAN}`).join("") }),
      ...this.parts.flatMap(({ area, line }) => [area, line]),
      this.cursor,
    );
    plot.onpointermove = ({ offsetX }) => this.point((offsetX / plot.clientWidth) * SPAN);
    plot.onpointerleave = () => this.point(null);
    const readings = series.map(({ label, tone }, i) =>
      element("div", {}, element("dt", { class: "key", "data-tone": tone }, label), this.parts[i].reading),
    );
    card.append(
      element("figcaption", {}, element("strong", {}, title), this.note),
      element("dl", { class: "readings" }, ...readings),
      this.scale,
      plot,
      element("p", { class: "axis" }, element("span", {}, "1 min ago"), element("span", {}, "now")),
    );
  }

  // `steps` are { at, ... } in order of time; `recent` is what the readings show when nothing is pointed at.
  show(steps, now, recent, summary) {
    Object.assign(this, { steps, now, recent, summary });
    const values = this.series.map(({ value }) => steps.map(value));
    const highest = Math.max(0, ...values.flat().filter(Number.isFinite));
    const ceiling = this.ceiling ?? roundUp(highest);
    write(this.scale, highest ? this.series[0].format(ceiling) : "");
    for (const [i, { area, line }] of this.parts.entries()) {
      const runs = unbroken(steps.map((step, j) => [this.x(step), HEIGHT * (1 - values[i][j] / ceiling)]));
      // The `h0` makes a lone point a dot.
      line.setAttribute("d", runs.map((run) => `M${run.join("L")}h0`).join(""));
      area.setAttribute("d", runs.map((run) => `M${run[0][0]} ${HEIGHT}L${run.join("L")}V${HEIGHT}Z`).join(""));
    }
    this.point(this.pointer);
  }

  x(step) {
    return SPAN - (this.now - step.at);
  }

  point(x) {
    this.pointer = x;
    const step = x === null ? undefined : this.steps.find((step) => Math.abs(this.x(step) - x) < 0.75);
    const shown = step ?? this.recent;
    this.cursor.setAttribute("d", step ? `M${this.x(step)} 0V${HEIGHT}` : "");
    write(this.note, step ? `${Math.round(this.now - step.at)} s ago` : this.summary);
    this.series.forEach(({ format, value }, i) => write(this.parts[i].reading, format(shown ? value(shown) : NaN)));
  }
}

function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 1.5, 2, 3, 4, 6, 8, 10].find((multiple) => multiple * magnitude >= value) * magnitude;
}

// Splits points into runs at those that have no value.
function unbroken(points) {
  const runs = [[]];
  for (const point of points) {
    if (Number.isFinite(point[1])) runs.at(-1).push(point);
    else runs.push([]);
  }
  return runs.filter((run) => run.length);
}
