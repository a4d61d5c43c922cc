// What the gateway has decided, and why.

import { find } from "./dom.js";
import { matches, tableOf } from "./table.js";

const TIME = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

const draw = tableOf(
  find("#decisions table", HTMLTableElement),
  [
    ["Time", "", (d) => TIME.format(1000 * d.time)],
    ["Part", "", (d) => d.part],
    ["Decision", "prose", (d) => d.action],
    ["Reason", "prose", (d) => d.reason],
  ],
  "There are none to show.",
);

const filter = find("#decisions input", HTMLInputElement);
let decisions = [];

function redraw() {
  draw(decisions.filter((d) => matches([d.part, d.action, d.reason], filter.value)));
}

filter.addEventListener("input", redraw);

/** A rollout keeps its own, which outlive a restart, and a flood of others. @param {any} status */
export function showDecisions(status) {
  const isListed = (d) =>
    status.decisions.some((e) => e.action === d.action && Math.abs(e.time - d.time) < 1);
  const older = (status.rollout?.decisions ?? []).filter((d) => !isListed(d));
  decisions = [...status.decisions, ...older.map((d) => ({ part: "rollout", ...d }))];
  decisions.sort((a, b) => b.time - a.time);
  redraw();
}
