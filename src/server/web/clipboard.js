// The Copy button.

import { announce, element } from "./dom.js";

/** @param {string} label @param {() => string} text */
export function copyButton(label, text) {
  const button = element("button", { type: "button", className: "quiet", ariaLabel: label }, ["Copy"]);
  button.onclick = async () => {
    button.textContent = (await copy(text())) ? "Copied" : "The browser refused to copy";
    announce(button.textContent);
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
  return button;
}

/** @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that came over plain HTTP from another host has no navigator.clipboard.
    document.oncopy = (event) => {
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
    };
    const copied = document.execCommand("copy");
    document.oncopy = null;
    return copied;
  }
}
