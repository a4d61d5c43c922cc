// Each pool's size, and the one that the scaler wants.

import { find } from "./dom.js";
import { NONE, tableOf, whole } from "./table.js";

const draw = tableOf(
  find("#pools table", HTMLTableElement),
  [
    ["Pool", "", (p) => p.pool],
    ["Wanted", "number", (p) => whole(p.wanted)],
    ["Ready", "number", (p) => whole(p.ready)],
    ["Starting", "number", (p) => whole(p.starting)],
    ["Bounds", "number", (p) => (p.max === undefined ? NONE : `${whole(p.min)} to ${whole(p.max)}`)],
    ["Reason", "prose", (p) => p.reason],
  ],
  "No pool is watched yet.",
);

/** @param {any} status */
export function showPools(status) {
  draw(status.scaling?.pools ?? []);
}
