// The turns of the chat: on the page, in the tab's storage, and as the messages of a request.

import { element, find } from "./dom.js";
import { Reply } from "./reply.js";
import { recall, remember } from "./storage.js";

/** @typedef {{ prompt: string, reply: Reply, node: HTMLElement }} Turn */

export class Conversation {
  /** @type {Turn[]} */
  turns = [];
  #list = find("#messages", HTMLElement);

  constructor() {
    /** @type {{ prompt: string, reply: import("./reply.js").Saved }[]} */
    const saved = recall("sessionStorage", "turns", []);
    for (const { prompt, reply } of saved) this.push(prompt, Reply.restore(reply));
  }

  save() {
    remember(
      "sessionStorage",
      "turns",
      this.turns.map(({ prompt, reply }) => ({ prompt, reply: reply.saved })),
    );
  }

  /** @param {string} prompt @param {Reply} reply */
  push(prompt, reply) {
    const question = element("article", { className: "prompt", ariaLabel: "You", dir: "auto" }, [prompt]);
    const node = element("div", { className: "turn" }, [question, reply.node]);
    this.#list.append(node);
    this.turns.push({ prompt, reply, node });
  }

  pop() {
    const turn = this.turns.pop();
    turn?.node.remove();
    return turn;
  }

  clear() {
    this.turns = [];
    this.#list.replaceChildren();
  }

  /**
   * Everything up to the last prompt. Reasoning goes back too: a model that keeps it then finds its
   * own reply in the server's cache.
   * @returns {import("./api.js").Message[]}
   */
  messages() {
    const all = this.turns.flatMap(({ prompt, reply: { saved } }) => [
      { role: "user", content: prompt },
      { role: "assistant", content: saved.content, reasoning_content: saved.reasoning || undefined },
    ]);
    return all.slice(0, -1);
  }
}
