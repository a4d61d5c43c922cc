// The box in which a message is written, and the button that sends it or stops a reply.

import { find } from "./dom.js";
import { recall, remember } from "./storage.js";
import { setTray, setUpTray, trayFiles } from "./tray.js";

/** @typedef {import("./attachment.js").Prompt} Prompt */

const form = find("#composer", HTMLFormElement);
const box = find("#prompt", HTMLTextAreaElement);
const button = find("#send", HTMLButtonElement);
let busy = false;

/** @param {(prompt: Prompt) => void} send @param {() => void} stop */
export function setUpComposer(send, stop) {
  setText(recall("sessionStorage", "draft", ""));
  setUpTray();
  box.oninput = textChanged;
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || composing(event)) return;
    event.preventDefault();
    if (!busy) form.requestSubmit();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    const prompt = { text: box.value, files: trayFiles() };
    if (busy) return stop();
    if (!prompt.text.trim() && !prompt.files.length) return;
    setText("");
    setTray([]);
    send(prompt);
  };
  button.onclick = (event) => event.detail < 2; // a double click on Send is not Send, then Stop
  document.onkeydown = (event) => {
    if (event.key === "Escape" && !composing(event) && !document.querySelector("dialog[open]")) stop();
  };
}

/** @param {boolean} replying */
export function setBusy(replying) {
  busy = replying;
  button.textContent = busy ? "Stop" : "Send";
}

/** Puts an unanswered message back, ahead of whatever was typed since. @param {Prompt} prompt */
export function giveBack({ text, files }) {
  setText([text, box.value].filter(Boolean).join("\n\n"));
  setTray([...files, ...trayFiles()]);
}

export function focusComposer() {
  box.focus();
}

/**
 * Whether the key belongs to an input method. Safari ends the composition before it reports the key
 * that ended it, which only the key code then reveals.
 * @param {KeyboardEvent} event
 */
function composing(event) {
  return event.isComposing || event.keyCode === 229;
}

/** @param {string} text */
function setText(text) {
  box.value = text;
  textChanged();
}

function textChanged() {
  remember("sessionStorage", "draft", box.value);
  box.style.height = "";
  if (box.value) box.style.height = `${box.scrollHeight}px`;
}
