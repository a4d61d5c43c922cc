// Runs the chat: send, stop, regenerate and start again.
//
// Nothing is lost to a failure. If no reply has begun, a new message returns to the box and a
// regenerated reply gives way to the old one. A reply that has begun keeps what came of it.

import { chat, modelName } from "./api.js";
import { focusComposer, giveBack, setBusy, setUpComposer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { announce, element, find, showError } from "./dom.js";
import { Reply } from "./reply.js";
import { scrollToEnd } from "./scroll.js";
import { settings } from "./settings.js";

/** @typedef {import("./attachment.js").Prompt} Prompt */

const conversation = new Conversation();
const modelLabel = find("#model", HTMLElement);
const regenerateButton = element("button", { type: "button", className: "quiet" }, ["Regenerate"]);

/** Ends the reply under way, with a word on why. @type {((ending?: string) => void) | null} */
let endReply = null;

export function setUpChat() {
  setUpComposer(answer, stop);
  regenerateButton.onclick = () => {
    const old = conversation.pop();
    if (old) answer(old.prompt, old.reply);
    focusComposer();
  };
  find("#new-chat", HTMLButtonElement).onclick = () => {
    stop();
    conversation.clear();
    conversation.save();
    showError("");
    announce("Started a new chat.");
    focusComposer();
  };
  window.onpagehide = stop;
  conversation.turns.at(-1)?.reply.offer(regenerateButton);
  showModel().catch(showError);
}

function stop() {
  endReply?.("Stopped");
}

async function showModel() {
  modelLabel.textContent ||= await modelName();
  return modelLabel.textContent;
}

/** @param {Prompt} prompt @param {Reply} [old] the reply that this one replaces */
async function answer(prompt, old) {
  const reply = new Reply();
  const request = new AbortController();
  endReply = (ending) => {
    endReply = null;
    request.abort();
    reply.end(ending);
    settle(prompt, reply, old);
  };
  conversation.push(prompt, reply);
  showError("");
  regenerateButton.remove();
  setBusy(true);
  scrollToEnd();
  announce("Waiting for the reply.");
  try {
    const { system, ...sampling } = settings();
    const messages = await conversation.messages();
    if (system) messages.unshift({ role: "system", content: system });
    for await (const piece of chat({ model: await showModel(), messages, ...sampling }, request.signal)) {
      if (request.signal.aborted) return;
      reply.add(piece);
    }
    if (!request.signal.aborted) endReply();
  } catch (error) {
    if (request.signal.aborted) return;
    showError(error);
    endReply("Failed");
  }
}

/** @param {Prompt} prompt @param {Reply} reply @param {Reply} [old] */
function settle(prompt, reply, old) {
  if (reply.begun) {
    announce(reply.spoken());
  } else {
    conversation.pop();
    if (old) conversation.push(prompt, old);
    else giveBack(prompt);
    announce(old ? "Kept the earlier reply." : "Your message is back in the box.");
  }
  conversation.turns.at(-1)?.reply.offer(regenerateButton);
  conversation.save();
  setBusy(false);
}
