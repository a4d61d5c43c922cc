// One reply on the page: its folded reasoning, its text, how it ended and what it cost.

import { copyButton } from "./clipboard.js";
import { element } from "./dom.js";
import { counted, duration, figure } from "./format.js";
import { Markdown } from "./markdown.js";

const MAX_SPOKEN = 2000; // characters
const LEAST_TIMED_SECONDS = 0.1; // a reply that came in one burst shows the network's speed, not the model's

/** @typedef {{ content: string, reasoning: string, summary: string }} Saved */

export class Reply {
  /** @type {Saved} */
  saved = { content: "", reasoning: "", summary: "" };

  #views = { content: new Markdown(), reasoning: new Markdown() };
  #undrawn = { content: "", reasoning: "" };
  #frame = 0;
  #title = element("summary", {}, ["Thinking…"]);
  #fold = element("details", { hidden: true }, [this.#title, this.#views.reasoning.node]);
  #footer = element("footer");
  #progress = element("span", { className: "summary" });
  node = element("article", { className: "reply", ariaLabel: "Reply", ariaBusy: "true" }, [
    this.#fold,
    this.#views.content.node,
    this.#footer,
  ]);

  #firstSeconds = NaN;
  #lastSeconds = NaN;
  /** @type {import("./api.js").Usage | undefined} */
  #usage;
  #ending = "";

  /** @param {Saved} saved */
  static restore(saved) {
    const reply = new Reply();
    reply.saved = saved;
    reply.#undrawn = { ...saved };
    reply.#close();
    return reply;
  }

  /** Whether the model has written anything, or has finished without. */
  get begun() {
    return !Number.isNaN(this.#lastSeconds);
  }

  /** @param {import("./api.js").Piece} piece */
  add(piece) {
    for (const part of /** @type {const} */ (["content", "reasoning"])) {
      this.saved[part] += piece[part];
      this.#undrawn[part] += piece[part];
    }
    if (piece.content || piece.reasoning || piece.finish) {
      if (!this.begun) this.#firstSeconds = piece.seconds;
      this.#lastSeconds = piece.seconds;
      this.#progress.remove();
    }
    if (piece.read !== undefined && !this.begun) {
      this.#progress.textContent = `Reading the prompt: ${Math.floor(100 * piece.read)}%`;
      this.#footer.append(this.#progress);
    }
    if (piece.finish === "length") this.#ending = "Cut off at the token limit";
    this.#usage = piece.usage ?? this.#usage;
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  /** @param {string} ending why it ended, if the server did not say */
  end(ending = this.#ending) {
    this.#ending = ending;
    this.saved.summary = [ending, ...this.#costs()].filter(Boolean).join(" · ");
    this.#close();
  }

  /** @param {HTMLButtonElement} button */
  offer(button) {
    this.#footer.lastChild?.before(button);
  }

  /** For a screen reader, which hears a reply once it is whole and not token by token. */
  spoken() {
    const text = this.#views.content.node.innerText;
    return `${text.length > MAX_SPOKEN ? "A long reply has arrived." : text}\n${this.#ending}`;
  }

  #costs() {
    if (!this.#usage) return [];
    const { completion_tokens: written, prompt_tokens: read, prompt_tokens_details: details } = this.#usage;
    const seconds = this.#lastSeconds - this.#firstSeconds;
    return [
      counted(written, "token"),
      written > 1 && seconds >= LEAST_TIMED_SECONDS ? `${figure((written - 1) / seconds)} tokens/s` : "",
      this.begun ? `first in ${duration(this.#firstSeconds)}` : "",
      `${counted(read, "prompt token")}, ${(details?.cached_tokens ?? 0).toLocaleString("en")} cached`,
    ];
  }

  #draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    this.#views.reasoning.write(this.#undrawn.reasoning);
    this.#views.content.write(this.#undrawn.content);
    if (this.#undrawn.content) this.#title.textContent = "Reasoning";
    this.#fold.hidden = !this.saved.reasoning;
    this.#undrawn = { content: "", reasoning: "" };
  }

  #close() {
    this.#progress.remove();
    this.#draw();
    this.#views.reasoning.end();
    this.#views.content.end();
    this.#title.textContent = "Reasoning";
    this.node.ariaBusy = "false";
    const summary = element("span", { className: "summary" }, [this.saved.summary]);
    this.#footer.append(
      copyButton("Copy reply", () => this.saved.content),
      summary,
    );
  }
}
