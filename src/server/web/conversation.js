// The turns of the chat: on the page, in the tab's storage, and as the messages of a request.

import { Attachment, contentOf } from "./attachment.js";
import { element, find } from "./dom.js";
import { Reply } from "./reply.js";
import { recall, remember } from "./storage.js";

/**
 * @typedef {import("./attachment.js").Prompt} Prompt
 * @typedef {{ prompt: Prompt, reply: Reply, node: HTMLElement }} Turn
 * @typedef {{ prompt: string, files?: import("./attachment.js").Saved[],
 *             reply: import("./reply.js").Saved }} Saved
 */

export class Conversation {
  /** @type {Turn[]} */
  turns = [];
  #list = find("#messages", HTMLElement);

  constructor() {
    /** @type {Saved[]} */
    const saved = recall("sessionStorage", "turns", []);
    for (const { prompt, files = [], reply } of saved) {
      this.push({ text: prompt, files: files.map(Attachment.restore) }, Reply.restore(reply));
    }
  }

  save() {
    remember(
      "sessionStorage",
      "turns",
      this.turns.map(({ prompt, reply }) => ({
        prompt: prompt.text,
        files: prompt.files.map((file) => file.saved),
        reply: reply.saved,
      })),
    );
  }

  /** @param {Prompt} prompt @param {Reply} reply */
  push(prompt, reply) {
    const previews = prompt.files.map((file) => file.preview());
    const question = element("article", { className: "prompt", ariaLabel: "You", dir: "auto" }, [
      ...(previews.length ? [element("ul", { className: "files" }, previews)] : []),
      prompt.text,
    ]);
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
    for (const file of this.turns.flatMap(({ prompt }) => prompt.files)) file.forget();
    this.turns = [];
    this.#list.replaceChildren();
  }

  /**
   * Everything up to the last prompt. Reasoning goes back too: a model that keeps it then finds its
   * own reply in the server's cache.
   * @returns {Promise<import("./api.js").Message[]>}
   */
  async messages() {
    const pairs = this.turns.map(async ({ prompt, reply: { saved } }) => [
      { role: "user", content: await contentOf(prompt) },
      { role: "assistant", content: saved.content, reasoning_content: saved.reasoning || undefined },
    ]);
    return (await Promise.all(pairs)).flat().slice(0, -1);
  }
}
