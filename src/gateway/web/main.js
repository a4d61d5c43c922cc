// Starts the status page, and keeps it fresh. The status is the JSON that docs/gateway.md describes.
// Addresses are relative, so the page also works under a proxy's prefix.

import { showDecisions } from "./decisions.js";
import { element, find } from "./dom.js";
import { askForKey, keyHeaders } from "./key.js";
import { showPools } from "./pools.js";
import { showReplicas } from "./replicas.js";
import { showRollout } from "./rollout.js";
import { badge, update } from "./table.js";
import { showTraffic } from "./traffic.js";

const PAUSE_MS = 2000;
const TIMEOUT_MS = 8000;

const main = find("main", HTMLElement);
const tokenButton = find("#enter-token", HTMLButtonElement);

/** Resolves to null if the token is missing or wrong. Every error has a message meant for the user. */
async function fetchStatus() {
  const unreachable = () => {
    throw new Error("Cannot reach the gateway.");
  };
  const options = { headers: keyHeaders(), cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch("admin/status", options).catch(unreachable);
  if (response.status === 401) return null;
  if (response.ok) return response.json().catch(unreachable);
  const reason = (await response.json().catch(() => null))?.error?.message ?? response.statusText;
  throw new Error(`The gateway answered ${response.status}: ${reason}.`);
}

/** @param {any} status */
function problems({ config, rollout }) {
  return [
    config?.error && `The config file was refused, and the one before stays in force: ${config.error}`,
    rollout?.state_error && `The rollout's state cannot be saved: ${rollout.state_error}`,
  ].filter(Boolean);
}

/** @param {any} status */
function show(status) {
  const health = status.stopping ? "stopping" : status.ready ? "ready" : "not ready";
  update(find("#health", HTMLElement), [badge(health)]);
  update(find("#updated", HTMLElement), [`Updated ${new Date().toLocaleTimeString("en", { hourCycle: "h23" })}`]);
  update(find("#notices", HTMLElement), problems(status).map((text) => element("li", { className: "error" }, [text])));
  for (const showPart of [showTraffic, showPools, showRollout, showReplicas, showDecisions]) showPart(status);
  main.hidden = false;
}

/** What is on the page stays, and is marked as old. "" clears it. @param {string} message */
function showTrouble(message) {
  const old = main.hidden ? "" : " What is shown is from the last update.";
  update(find("#error", HTMLElement), message ? [message + old] : []);
  main.classList.toggle("stale", Boolean(message));
  if (message) update(find("#health", HTMLElement), [badge("unknown")]);
}

async function obtainToken() {
  while (!(await askForKey())) {
    showTrouble("The gateway needs its admin token.");
    tokenButton.hidden = false;
    await new Promise((resolve) => tokenButton.addEventListener("click", resolve, { once: true }));
    tokenButton.hidden = true;
  }
}

/** A tab that nobody sees asks for nothing. */
async function pause() {
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  if (document.hidden)
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

for (;;) {
  try {
    const status = await fetchStatus();
    if (!status) {
      await obtainToken();
      continue;
    }
    show(status);
    showTrouble("");
  } catch (error) {
    showTrouble(error.message);
  }
  await pause();
}
