// The API key, or the gateway's admin token: asked for when the server wants one, and kept until the tab
// closes. The name of the dialog's field says which it is.

import { find } from "./dom.js";
import { recall, remember } from "./storage.js";

const dialog = find("#key", HTMLDialogElement);
const input = find("#key input", HTMLInputElement);
let key = recall("sessionStorage", input.name, "");

/** @returns {Record<string, string>} */
export function keyHeaders() {
  return key ? { Authorization: `Bearer ${key}` } : {};
}

/** Resolves to whether the user gave a key. */
export async function askForKey() {
  find("#key-reason", HTMLElement).textContent = key
    ? `The server refused that ${input.name}. Enter the one that it was started with.`
    : `This server needs the ${input.name} that it was started with.`;
  dialog.returnValue = "";
  if (!dialog.open) dialog.showModal();
  input.select();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue !== "use") return false;
  key = input.value.trim();
  remember("sessionStorage", input.name, key);
  return true;
}
