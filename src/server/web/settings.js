// The system message and the sampling settings. A field's name is that of the request's parameter,
// and an empty field leaves the choice to the server.

import { find } from "./dom.js";
import { recall, remember } from "./storage.js";

const dialog = find("#settings", HTMLDialogElement);
const form = find("#settings form", HTMLFormElement);
const fields = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("[name]")]);

export function setUpSettings() {
  for (const field of fields) {
    field.value = recall("localStorage", field.name, "");
    field.oninput = () => remember("localStorage", field.name, field.value);
  }
  find("#show-settings", HTMLButtonElement).onclick = () => dialog.showModal();
  dialog.oncancel = () => form.reportValidity(); // false keeps it open
}

/** @returns {{ system?: string } & Record<string, string | number>} */
export function settings() {
  const filled = fields.filter((field) => field.value.trim());
  return Object.fromEntries(
    filled.map(({ name, type, value }) => [name, type === "number" ? Number(value) : value]),
  );
}
