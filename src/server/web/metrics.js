// The panel of plots: reads /metrics once a second while the tab is in view.

import { metricsText } from "./api.js";
import { find } from "./dom.js";
import { duration, figure, percent } from "./format.js";
import { Plot } from "./plot.js";

const POLL_MS = 1000;

/**
 * @typedef {{ seconds: number, values: Map<string, number> }} Sample
 * @typedef {(now: Sample, before: Sample) => number} Measure NaN where it is unknown
 */

/** Behind a gateway, the figure is that of all its replicas. @type {(name: string) => Measure} */
const gauge = (name) => (now) =>
  now.values.get(`cairn_${name}`) ?? now.values.get(`cairn_gateway_${name}`) ?? NaN;

/** A counter falls only when the server has restarted. @type {(name: string) => Measure} */
const growth = (name) => (now, before) => {
  const change = gauge(name)(now, now) - gauge(name)(before, before);
  return change >= 0 ? change : NaN;
};

/** @type {(part: Measure, whole: Measure) => Measure} */
const ratio = (part, whole) => (now, before) => part(now, before) / whole(now, before);

/** @type {(name: string) => Measure} */
const rate = (name) => ratio(growth(name), (now, before) => now.seconds - before.seconds);

/** @type {(histogram: string) => Measure} */
const mean = (histogram) => ratio(growth(`${histogram}_sum`), growth(`${histogram}_count`));

/** @type {(state: string) => Measure} */
const cacheShare = (state) => ratio(gauge(`cache_tokens{state="${state}"}`), gauge("cache_limit_tokens"));

/** @type {[title: string, format: (value: number) => string, lines: Record<string, Measure>][]} */
const PLOTS = [
  ["Output tokens a second", figure, { generated: rate("generated_tokens_total") }],
  [
    "Prompt tokens a second",
    figure,
    { computed: rate("computed_tokens_total"), cached: rate("cached_tokens_total") },
  ],
  ["Time to first token", duration, { mean: mean("time_to_first_token_seconds") }],
  ["Time between tokens", duration, { mean: mean("time_between_tokens_seconds") }],
  ["Cache use", percent, { running: cacheShare("held"), "kept for reuse": cacheShare("cached") }],
  ["Sequences", figure, { running: gauge("sequences_running"), waiting: gauge("sequences_waiting") }],
];

export function setUpMetrics() {
  const panel = find("#metrics", HTMLElement);
  const toggle = find("#show-metrics", HTMLButtonElement);
  const show = (/** @type {boolean} */ shown) => {
    panel.hidden = !shown;
    toggle.ariaExpanded = String(shown);
  };
  toggle.onclick = () => show(toggle.ariaExpanded !== "true");
  const wide = matchMedia("(min-width: 960px)");
  wide.onchange = () => show(wide.matches);
  show(wide.matches);

  const plots = PLOTS.map(([title, format, lines]) => new Plot(title, Object.keys(lines), format));
  panel.append(...plots.map((plot) => plot.node));
  watch(plots);
}

/** @param {Plot[]} plots */
async function watch(plots) {
  /** @type {Sample | undefined} */
  let before;
  for (;;) {
    const now = { values: document.hidden ? new Map() : await read(), seconds: performance.now() / 1000 };
    for (const [i, [, , lines]] of PLOTS.entries())
      plots[i].add(
        now.seconds,
        Object.values(lines).map((measure) => measure(now, before ?? now)),
      );
    before = now;
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

/** Values by name and labels; none on a failure. @returns {Promise<Map<string, number>>} */
async function read() {
  const state = find("#metrics-state", HTMLElement);
  try {
    const lines = (await metricsText()).matchAll(/^([^#\n].*) (\S+)$/gm);
    state.textContent = "The whole server, over the last minute";
    state.className = "";
    return new Map(Array.from(lines, ([, name, value]) => [name, Number(value)]));
  } catch (error) {
    state.textContent = error instanceof Error ? error.message : String(error);
    state.className = "error";
    return new Map();
  }
}
