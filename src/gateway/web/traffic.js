// Each version's share of the traffic: the one that is wanted, and the one that it gets.

import { find } from "./dom.js";
import { gauge, tableOf, whole } from "./table.js";

const WINDOW_S = 60;

const draw = tableOf(
  find("#traffic table", HTMLTableElement),
  [
    ["Version", "name", (v) => v.version],
    ["Wanted", "", (v) => gauge(v.share)],
    ["Real", "", (v) => gauge(v.real)],
    ["Open", "number", (v) => whole(v.requests)],
    ["Ready", "number", (v) => `${whole(v.ready)} of ${whole(v.replicas)}`],
  ],
  "There are no replicas.",
);

/** Each replica's count of ended requests at the last refresh, by id. @type {Map<number, number>} */
let served = new Map();
/** What ended between two refreshes. @type {{ since: number, version: string, count: number }[]} */
let gains = [];
let lastTime = 0;

/** @param {any} status */
function countRequests(status) {
  for (const { id, version, pool, served: now } of status.replicas) {
    const count = now - (served.get(id) ?? now);
    if (count > 0 && pool !== "prefill") gains.push({ since: lastTime, version, count }); // a pair counts once
  }
  gains = gains.filter(({ since }) => since > status.time - WINDOW_S);
  served = new Map(status.replicas.map((r) => [r.id, r.served]));
  lastTime = status.time;
}

/** @param {any} status */
export function showTraffic(status) {
  countRequests(status);
  const sum = (list) => list.reduce((total, { count }) => total + count, 0);
  const real = (version) => sum(gains.filter((gain) => gain.version === version)) / sum(gains);
  draw(status.versions.map((v) => ({ ...v, real: real(v.version) })));
}
