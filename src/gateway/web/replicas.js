// The replicas, a page at a time, so that a thousand cost no more to draw than a few.

import { find } from "./dom.js";
import { figure } from "./format.js";
import { NONE, badge, gauge, matches, tableOf, update, whole } from "./table.js";

const PAGE_ROWS = 25;
const STATES = ["ejected", "starting", "draining", "ready", "drained"]; // those that need a look come first

const byUrl = new Intl.Collator("en", { numeric: true }).compare;
const ORDERS = {
  state: (a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state) || byUrl(a.url, b.url),
  load: (a, b) => b.load.held_tokens - a.load.held_tokens || byUrl(a.url, b.url),
  url: (a, b) => byUrl(a.url, b.url),
};

/** @param {number} seconds */
function age(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([s]) => seconds >= 2 * s) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

/** @param {number | undefined} bytes */
function memory(bytes) {
  if (!bytes) return NONE;
  return bytes < 1e9 ? `${figure(bytes / 1e6)} MB` : `${figure(bytes / 1e9)} GB`;
}

const draw = tableOf(
  find("#replicas table", HTMLTableElement),
  [
    ["URL", "name", (r) => r.url],
    ["State", "", (r) => badge(r.state)],
    ["For", "number", (r) => age(r.state_seconds)],
    ["Version", "name", (r) => r.version],
    ["Pool", "", (r) => r.pool],
    ["Requests", "number", (r) => whole(r.load.requests)],
    ["Waiting", "number", (r) => whole(r.report?.waiting)],
    ["Tokens", "number", (r) => whole(r.load.held_tokens)],
    ["Cache in use", "", (r) => gauge(r.report ? r.report.held_tokens / r.report.cache_tokens : undefined)],
    ["Memory", "number", (r) => memory(r.report?.memory_bytes)],
    ["Served", "number", (r) => whole(r.served)],
    ["Failed", "number", (r) => whole(r.failed)],
    ["Reason", "prose", (r) => (r.state === "ready" ? "" : r.reason)],
  ],
  "There are none to show.",
);

const filter = find("#replicas input", HTMLInputElement);
const order = find("#replicas select", HTMLSelectElement);
const [previous, next] = [find("#previous", HTMLButtonElement), find("#next", HTMLButtonElement)];
let replicas = [];
let page = 0;

function redraw() {
  const shown = replicas.filter((r) => matches([r.url, r.state, r.version, r.pool], filter.value));
  const nPages = Math.max(1, Math.ceil(shown.length / PAGE_ROWS));
  page = Math.min(page, nPages - 1);
  const [first, end] = [page * PAGE_ROWS, Math.min((page + 1) * PAGE_ROWS, shown.length)];
  draw(shown.sort(ORDERS[order.value]).slice(first, end));
  find("#pager", HTMLElement).hidden = nPages === 1;
  update(find("#range", HTMLElement), [`${whole(first + 1)} to ${whole(end)} of ${whole(shown.length)}`]);
  previous.disabled = page === 0;
  next.disabled = page === nPages - 1;
}

/** @param {number} number */
function turnTo(number) {
  page = number;
  redraw();
}

filter.addEventListener("input", () => turnTo(0));
order.addEventListener("change", () => turnTo(0));
previous.addEventListener("click", () => turnTo(page - 1));
next.addEventListener("click", () => turnTo(page + 1));

/** @param {any} status */
export function showReplicas(status) {
  replicas = status.replicas;
  const counts = STATES.map((state) => [state, replicas.filter((r) => r.state === state).length]);
  const badges = counts.filter(([, n]) => n).map(([state, n]) => badge(state, `${whole(n)} ${state}`));
  update(find("#states", HTMLElement), badges);
  redraw();
}
