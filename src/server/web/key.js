// The API key: asked for when the server wants one, and kept until the tab closes.

import { find } from "./dom.js";
import { recall, remember } from "./storage.js";

const dialog = find("#key", HTMLDialogElement);
const input = find("#key input", HTMLInputElement);
let key = recall("sessionStorage", "key", "");

/** @returns {Record<string, string>} */
export function keyHeaders() {
  return key ? { Authorization: `Bearer ${key}` } : {};
}

/** Resolves to whether the user gave a key. */
export async function askForKey() {
  find("#key-reason", HTMLElement).textContent = key
    ? "The server refused that key. Enter the one that it was started with."
    : "This server needs the key that it was started with.";
  dialog.returnValue = "";
  if (!dialog.open) dialog.showModal();
  input.select();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue !== "use") return false;
  key = input.value.trim();
  remember("sessionStorage", "key", key);
  return true;
}
