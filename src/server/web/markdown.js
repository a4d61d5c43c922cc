// Draws Markdown as it streams in, in time proportional to its length.
//
// A whole line is parsed once. The unfinished line is taken back and parsed again as it grows; once
// it is long, only each time it has grown by a quarter, with its newest text shown plain in between.

import { Blocks } from "./blocks.js";
import { element } from "./dom.js";

const LONG_LINE = 2000;

export class Markdown {
  node = element("div", { className: "markdown" });
  #blocks = new Blocks(this.node);
  #line = "";
  #parsedLength = 0;
  #plain = element("span", { className: "plain" });
  #takeBack = () => {};

  /** @param {string} text */
  write(text) {
    if (!text) return;
    const lines = text.replaceAll("\r", "").split("\n");
    const length = this.#line.length + text.length;
    if (lines.length === 1 && length > LONG_LINE && length < 1.25 * this.#parsedLength) {
      this.#line += lines[0];
      this.#writePlain(lines[0]);
      return;
    }
    this.#clearPreview();
    lines[0] = this.#line + lines[0];
    this.#line = lines.pop() ?? "";
    for (const line of lines) this.#blocks.add(line);
    this.#parsedLength = this.#line.length;
    if (this.#line) this.#takeBack = this.#blocks.preview(this.#line);
  }

  /** Says that no more will come. */
  end() {
    if (this.#line) this.write("\n");
  }

  /** @param {string} text */
  #writePlain(text) {
    if (!this.#plain.parentNode) {
      /** @type {Element} */
      let last = this.node;
      while (last.lastElementChild && !last.matches(".line, td, h3, h4, h5, h6"))
        last = last.lastElementChild;
      const lineEnd = last.parentElement?.matches("code") ? /** @type {Text} */ (last.firstChild) : null;
      lineEnd?.deleteData(lineEnd.length - 1, 1);
      last.append(this.#plain);
    }
    this.#plain.append(text);
  }

  #clearPreview() {
    this.#plain.remove();
    this.#plain.replaceChildren();
    this.#takeBack();
    this.#takeBack = () => {};
  }
}
