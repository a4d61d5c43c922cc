// A small plot of the last minute. Its legend gives each line's latest value as text.

import { element } from "./dom.js";

const WINDOW_SECONDS = 60;
const WIDTH = 240;
const HEIGHT = 60;

export class Plot {
  /** NaN is a gap. @type {{ seconds: number, values: number[] }[]} */
  #points = [];
  #scale = element("span", { className: "scale", ariaHidden: "true" });
  #format;
  #lines;

  /** @param {string} title @param {string[]} names of the lines @param {(value: number) => string} format */
  constructor(title, names, format) {
    this.#format = format;
    this.#lines = names.map((name, i) => {
      const value = element("b", {}, ["–"]);
      const key = element("li", { className: `series-${i}` }, [`${name} `, value]);
      return { value, key, path: svg("path", { class: `series-${i}` }) };
    });
    const chart = svg("svg", {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      "aria-hidden": "true",
    });
    chart.append(...this.#lines.map((line) => line.path).reverse()); // the first on top
    this.node = element("section", { className: "plot" }, [
      element("h2", {}, [title]),
      this.#scale,
      chart,
      element(
        "ul",
        {},
        this.#lines.map((line) => line.key),
      ),
    ]);
  }

  /** @param {number} now in seconds @param {number[]} values one for each line */
  add(now, values) {
    this.#points = [
      ...this.#points.filter(({ seconds }) => now - seconds <= WINDOW_SECONDS),
      { seconds: now, values },
    ];
    const highest = Math.max(0, ...this.#points.flatMap((point) => point.values).filter(Number.isFinite));
    const top = roundUp(highest || 1);
    this.#scale.textContent = highest ? this.#format(top) : "";
    for (const [i, { value, path }] of this.#lines.entries()) {
      const latest = this.#points.findLast((point) => Number.isFinite(point.values[i]));
      value.textContent = latest ? this.#format(latest.values[i]) : "–";
      path.setAttribute("d", this.#outline(i, now, top));
    }
  }

  /** A value between two gaps shows as a dot. @param {number} line @param {number} now @param {number} top */
  #outline(line, now, top) {
    const steps = this.#points.map(({ seconds, values }, i) => {
      if (!Number.isFinite(values[line])) return "";
      const x = WIDTH * (1 - (now - seconds) / WINDOW_SECONDS);
      const place = `${x.toFixed(1)} ${(HEIGHT * (1 - values[line] / top)).toFixed(1)}`;
      return Number.isFinite(this.#points[i - 1]?.values[line]) ? `L${place}` : `M${place}h-1`;
    });
    return steps.join("");
  }
}

/** To 1, 2 or 5 times a power of ten. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((step) => step * power >= value) ?? 10);
}

/** @param {string} tag @param {Record<string, string>} attributes */
function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}
