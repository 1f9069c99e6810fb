// One card of lines over the last five minutes. Its readings follow the pointer.

import { element, shape, write } from "./dom.js";
import { duration } from "./format.js";

const HEIGHT = 100;
const WIDTH = 100;

export class Chart {
  // Each series is { key, label, tone, format }.
  constructor(card, title, series) {
    Object.assign(this, { series, points: [], pointer: null });
    this.note = element("span", { class: "quiet" });
    this.scale = element("span", {});
    this.cursor = shape("path", { class: "cursor" });
    this.parts = series.map(({ tone }) => ({
      reading: element("dd", {}),
      area: shape("path", { class: "area", "data-tone": tone }),
      line: shape("path", { class: "line", "data-tone": tone }),
    }));
    const plot = shape(
      "svg",
      { class: "plot", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true },
      shape("path", { class: "grid", d: [0, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") }),
      ...this.parts.toReversed().flatMap(({ area, line }) => [area, line]),
      this.cursor,
    );
    plot.onpointermove = ({ offsetX }) => this.point(offsetX / plot.clientWidth);
    plot.onpointerleave = () => this.point(null);
    const readings = series.map(({ label, tone }, i) =>
      element("div", {}, element("dt", { class: "key", "data-tone": tone }, label), this.parts[i].reading),
    );
    card.append(
      element("figcaption", {}, element("strong", {}, title), this.note),
      element("dl", { class: "readings" }, ...readings),
      plot,
      element("p", { class: "axis" }, element("span", {}, "5 min ago"), this.scale, element("span", {}, "now")),
    );
  }

  // The points are `interval` seconds apart. A value of null leaves a gap.
  show(points, interval) {
    Object.assign(this, { points, interval });
    const values = this.series.map(({ key }) => points.map((point) => point[key] ?? NaN));
    const highest = Math.max(0, ...values.flat().filter(Number.isFinite));
    const ceiling = roundUp(highest);
    write(this.scale, highest ? `0 to ${this.series[0].format(ceiling)}` : "");
    for (const [i, { area, line }] of this.parts.entries()) {
      // A red line along zero would be an alarm about nothing.
      const isDrawn = i === 0 || values[i].some((value) => value > 0);
      const runs = unbroken((isDrawn ? values[i] : []).map((value, j) => [this.x(j), HEIGHT * (1 - value / ceiling)]));
      // The `h0` makes a lone point a dot.
      line.setAttribute("d", runs.map((run) => `M${run.join("L")}h0`).join(""));
      area.setAttribute("d", runs.map((run) => `M${run[0][0]} ${HEIGHT}L${run.join("L")}V${HEIGHT}Z`).join(""));
    }
    this.point(this.pointer);
  }

  x(place) {
    return (WIDTH * place) / (this.points.length - 1);
  }

  // `share` is how far along the pointer is. Without one, the readings are the latest that there are.
  point(share) {
    this.pointer = share;
    const last = this.points.length - 1;
    const latest = this.points.findLastIndex((point) => point[this.series[0].key] != null);
    const place = share === null ? latest : Math.round(share * last);
    this.cursor.setAttribute("d", share === null ? "" : `M${this.x(place)} 0V${HEIGHT}`);
    write(this.note, place < 0 || place === last ? "" : `${duration((last - place) * this.interval)} ago`);
    this.series.forEach(({ format, key }, i) => write(this.parts[i].reading, format(this.points[place]?.[key])));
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
