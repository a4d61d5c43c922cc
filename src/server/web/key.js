// The API key, or the gateway's admin token: asked for when the server wants one, and kept until the tab
// closes. The page has an empty dialog, whose label and `data-noun` say which it is.

import { element, find } from "./dom.js";
import { recall, remember } from "./storage.js";

const dialog = find("#key", HTMLDialogElement);
const noun = dialog.dataset.noun ?? "key";
const reason = element("p", { id: "key-reason" });
const input = element("input", {
  type: "password",
  autocomplete: "off",
  required: true,
  pattern: String.raw`\s*[!-~]([ -~]*[!-~])?\s*`,
  title: `A ${noun} is made of ASCII characters.`,
});
let key = recall("sessionStorage", noun, "");

dialog.setAttribute("aria-describedby", reason.id);
dialog.append(
  element("form", { method: "dialog" }, [
    element("h2", {}, [dialog.getAttribute("aria-label") ?? ""]),
    reason,
    element("label", {}, [`${noun[0].toUpperCase()}${noun.slice(1)} `, input]),
    element("div", { className: "buttons" }, [
      element("button", { className: "primary", value: "use" }, [`Use ${noun}`]),
      element("button", { value: "cancel", formNoValidate: true }, ["Cancel"]),
    ]),
  ]),
);

/** @returns {Record<string, string>} */
export function keyHeaders() {
  return key ? { Authorization: `Bearer ${key}` } : {};
}

/** Resolves to whether the user gave a key. */
export async function askForKey() {
  reason.textContent = key
    ? `The server refused that ${noun}. Enter the one that it was started with.`
    : `This server needs the ${noun} that it was started with.`;
  dialog.returnValue = "";
  if (!dialog.open) dialog.showModal();
  input.select();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue !== "use") return false;
  key = input.value.trim();
  remember("sessionStorage", noun, key);
  return true;
}
