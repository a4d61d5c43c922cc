// The rollout: its state, its step, and the evidence so far.

import { element, find } from "./dom.js";
import { percent } from "./format.js";
import { badge, tableOf, update, whole } from "./table.js";

const TITLES = { errors: "Errors", first_token: "First token", token_time: "Token time", memory: "Memory" };

const table = find("#rollout table", HTMLTableElement);
const draw = tableOf(
  table,
  [
    ["Measure", "", (m) => TITLES[m.name] ?? m.name],
    ["Verdict", "", (m) => badge(m.verdict)],
    ["Samples", "number", (m) => whole(m.samples)],
    ["Evidence", "prose", (m) => m.text],
  ],
  "",
);

/** @param {string} version */
const named = (version) => element("code", {}, [version ?? "none"]);

/** @param {any} rollout */
function headline({ state, stable, from, to, step, steps, share }) {
  if (state === "idle")
    return ["None is under way.", ...(stable ? [" The stable version is ", named(stable), "."] : [])];
  const place = state === "judging" ? `step ${step} of ${steps.length}, with ` : "with ";
  return [badge(state), " ", named(to), " in place of ", named(from), `, ${place}${percent(share)} of new conversations`];
}

/** @param {any} rollout */
function stepItems({ state, step, steps = [] }) {
  const [isThrough, hasFailed] = [state.startsWith("promot"), state.startsWith("roll")];
  return steps.map((share, i) => {
    const item = element("li", {}, [`${share}%`]);
    if (isThrough || i + 1 < step) item.className = "passed";
    else if (i + 1 === step) Object.assign(item, { ariaCurrent: "step", className: hasFailed ? "failed" : "" });
    return item;
  });
}

/** @param {any} status */
export function showRollout(status) {
  const rollout = status.rollout ?? { state: "idle" };
  update(find("#rollout-state", HTMLElement), headline(rollout));
  update(find("#steps", HTMLElement), stepItems(rollout));
  update(find("#rollout-reason", HTMLElement), rollout.reason ? [rollout.reason] : []);
  table.hidden = !rollout.measures?.length;
  draw(rollout.measures ?? []);
}
