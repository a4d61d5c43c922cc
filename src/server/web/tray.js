// The files of the message being written: pasted, dropped or picked.

import { Attachment } from "./attachment.js";
import { announce, element, find, showError } from "./dom.js";
import { recall, remember } from "./storage.js";

const MAX_FILE_MB = 256; // its data URL must fit in one string

const list = find("#tray", HTMLElement);
const picker = find("#picker", HTMLInputElement);
const box = find("#prompt", HTMLTextAreaElement);
/** @type {Attachment[]} */
let files = [];

export function setUpTray() {
  setTray(recall("sessionStorage", "draft-files", []).map(Attachment.restore));
  find("#attach", HTMLButtonElement).onclick = () => picker.click();
  picker.onchange = () => {
    add(picker.files);
    picker.value = ""; // so that the same file can be picked again
  };
  document.onpaste = paste;
  document.ondragover = (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault(); // or the browser would leave the page to show the file
    document.body.classList.add("dropping");
  };
  document.ondragleave = () => document.body.classList.remove("dropping");
  document.ondrop = (event) => {
    document.body.classList.remove("dropping");
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    add(event.dataTransfer.files);
  };
}

export function trayFiles() {
  return files;
}

/** @param {Attachment[]} attachments */
export function setTray(attachments) {
  files = attachments;
  remember(
    "sessionStorage",
    "draft-files",
    files.map((file) => file.saved),
  );
  list.replaceChildren(...files.map(removable));
}

/** Office programs copy text with a picture of it, and then the text is meant. @param {ClipboardEvent} event */
function paste(event) {
  const data = event.clipboardData;
  if (!data?.files.length || document.querySelector("dialog[open]")) return;
  if (data.types.includes("text/html") && data.getData("text/plain").trim()) return;
  event.preventDefault();
  add(data.files);
}

/** @param {FileList | null} offered */
function add(offered) {
  const added = [];
  const refusals = [];
  for (const file of offered ?? []) {
    const unkept = () => showError(`The browser has no room to save ${file.name}: a reload would lose it.`);
    if (!Attachment.accepts(file)) refusals.push(`${file.name} is neither a picture nor a PDF.`);
    else if (file.size > MAX_FILE_MB * 1e6) refusals.push(`${file.name} is larger than ${MAX_FILE_MB} MB.`);
    else added.push(Attachment.from(file, unkept));
  }
  setTray([...files, ...added]);
  showError(refusals.join(" "));
  if (added.length) announce(`Attached ${added.map((file) => file.saved.name).join(", ")}.`);
  box.focus();
}

/** @param {Attachment} file */
function removable(file) {
  const button = element("button", { type: "button", ariaLabel: `Remove ${file.saved.name}` }, ["×"]);
  button.onclick = () => {
    file.forget();
    setTray(files.filter((other) => other !== file));
    box.focus();
  };
  const node = file.preview();
  node.append(button);
  return node;
}
