// Markdown's blocks, built a line at a time: paragraphs, headings, rules, quotes, lists, fenced code
// and tables. A line only adds nodes at the end, so it costs the same however much came before it,
// and it can be taken back.

import { copyButton } from "./clipboard.js";
import { element } from "./dom.js";
import { inlineNodes } from "./inline.js";

const MAX_DEPTH = 12; // of quotes and lists; deeper marks stay text
const MAX_COLUMNS = 64;

const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,6})(?:[-*+]|(\d{1,9})[.)]) {1,4}/;
const FENCE = /^( {0,8})(`{3,}(?!.*`)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,200} *$/;

/**
 * @typedef {{ node: HTMLElement, indent?: { least: number, full: number } }} Container a quote or an item
 * @typedef {{ kind: "paragraph", node: HTMLElement, last: HTMLElement, source: string }} Paragraph
 * @typedef {{ kind: "code", node: HTMLElement, fence: string, indent: number }} Code
 * @typedef {{ kind: "table", node: HTMLElement, aligns: string[] }} Table
 */

export class Blocks {
  #root;
  /** The open quotes and items, outermost first. @type {Container[]} */
  #containers = [];
  /** The open block inside them. @type {Paragraph | Code | Table | null} */
  #leaf = null;
  /** What the latest line added. @type {ChildNode[]} */
  #added = [];

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
  }

  /** Adds a whole line. @param {string} line */
  add(line) {
    this.#parse(line, true);
  }

  /** Shows a line that may yet grow. Returns the function that takes it back. @param {string} line */
  preview(line) {
    const containers = [...this.#containers];
    const leaf = this.#leaf;
    this.#parse(line, false);
    return () => {
      for (const node of this.#added) node.remove();
      this.#containers = containers;
      this.#leaf = leaf;
    };
  }

  /** @param {string} line @param {boolean} whole */
  #parse(line, whole) {
    this.#added = [];
    line = this.#continueContainers(line);
    if (this.#leaf?.kind === "code") return this.#addCode(this.#leaf, line);
    line = this.#openContainers(line);

    const leaf = this.#leaf;
    const [fence, heading] = [FENCE.exec(line), HEADING.exec(line)];
    this.#leaf = null;
    if (!line.trim()) return;
    if (fence) this.#openCode(fence[2], fence[1].length, fence[3]);
    else if (heading) this.#addHeading(heading[1].length, line.slice(heading[0].length));
    else if (RULE.test(line)) this.#append(element("hr"));
    else if (leaf?.kind === "table" && line.includes("|")) this.#addRow(leaf, line);
    else if (leaf?.kind !== "paragraph") this.#addText(this.#append(element("p", { dir: "auto" })), line);
    else if (!(whole && this.#openTable(leaf, line))) this.#addText(leaf.node, line);
  }

  /** @template {ChildNode} T @param {T} node @param {HTMLElement} parent */
  #append(node, parent = this.#parent()) {
    this.#added.push(node);
    return parent.appendChild(node);
  }

  #parent() {
    return this.#containers.at(-1)?.node ?? this.#root;
  }

  /** Closes the containers that the line leaves, and strips the marks of the rest. @param {string} line */
  #continueContainers(line) {
    for (const [depth, { indent }] of this.#containers.entries()) {
      const inside = indent
        ? !line.trim() || line[0] === "\t" || spaces(line) >= indent.least
        : QUOTE.test(line);
      if (!inside) {
        this.#containers.length = depth;
        this.#leaf = null;
        break;
      }
      line = indent
        ? line.slice(line[0] === "\t" ? 1 : Math.min(spaces(line), indent.full))
        : line.replace(QUOTE, "");
    }
    return line;
  }

  /** @param {string} line */
  #openContainers(line) {
    while (this.#containers.length < MAX_DEPTH && !RULE.test(line)) {
      const item = ITEM.exec(line);
      const mark = item ?? QUOTE.exec(line);
      if (!mark) break;
      this.#containers.push(item ? this.#openItem(item) : { node: this.#append(element("blockquote")) });
      this.#leaf = null;
      line = line.slice(mark[0].length);
    }
    return line;
  }

  /** @param {RegExpExecArray} item @returns {Container} */
  #openItem([mark, margin, number]) {
    const last = this.#parent().lastElementChild;
    const list =
      last instanceof (number ? HTMLOListElement : HTMLUListElement)
        ? last
        : this.#append(number ? element("ol", { start: Number(number) }) : element("ul"));
    // Models often indent by two under "1. ", where Markdown asks for three.
    return {
      node: this.#append(element("li"), list),
      indent: { least: margin.length + 2, full: mark.length },
    };
  }

  /** @param {number} level @param {string} text */
  #addHeading(level, text) {
    const tag = /** @type {const} */ (["h3", "h4", "h5", "h6"])[Math.min(level, 4) - 1]; // h1, h2: the page
    this.#append(element(tag, { dir: "auto" }, inlineNodes(text.replace(/ #+ *$/, ""))));
  }

  /** @param {HTMLElement} node @param {string} source */
  #addText(node, source) {
    const last = this.#append(element("span", { className: "line" }, inlineNodes(source)), node);
    this.#leaf = { kind: "paragraph", node, last, source };
  }

  /** @param {string} fence @param {number} indent @param {string} language */
  #openCode(fence, indent, language) {
    const node = element("code");
    const caption = [element("span", {}, [language]), copyButton("Copy code", () => node.textContent ?? "")];
    const pre = element("pre", scrollable("Code"), [node]);
    this.#append(element("figure", {}, [element("figcaption", {}, caption), pre]));
    this.#leaf = { kind: "code", node, fence, indent };
  }

  /** @param {Code} code @param {string} line */
  #addCode({ node, fence, indent }, line) {
    const closes =
      spaces(line) < indent + 4 && line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim());
    if (closes) this.#leaf = null;
    else
      this.#append(
        element("span", { className: "line" }, [line.slice(Math.min(spaces(line), indent)) + "\n"]),
        node,
      );
  }

  /**
   * Makes a paragraph's last line the head of a table, if `line` is the dashes under one.
   * @param {Paragraph} paragraph @param {string} line
   */
  #openTable(paragraph, line) {
    if (!line.includes("|")) return false;
    const dashes = cells(line);
    const fits = dashes.length <= MAX_COLUMNS && dashes.length === cells(paragraph.source).length;
    if (!fits || !dashes.every((cell) => /^:?-+:?$/.test(cell))) return false;
    paragraph.last.remove();
    if (!paragraph.node.hasChildNodes()) paragraph.node.remove();

    const aligns = dashes.map((cell) =>
      !cell.endsWith(":") ? "start" : cell.startsWith(":") ? "center" : "end",
    );
    const node = element("tbody");
    const table = element("table", {}, [element("thead", {}, [row("th", paragraph.source, aligns)]), node]);
    this.#append(element("div", { className: "table", ...scrollable("Table") }, [table]));
    this.#leaf = { kind: "table", node, aligns };
    return true;
  }

  /** @param {Table} table @param {string} line */
  #addRow(table, line) {
    this.#append(row("td", line, table.aligns), table.node);
    this.#leaf = table;
  }
}

/** Lets the keyboard scroll a wide block. @param {string} ariaLabel */
function scrollable(ariaLabel) {
  return { tabIndex: 0, role: "group", ariaLabel };
}

/** How many spaces a line starts with. @param {string} line */
function spaces(line) {
  return line.search(/[^ ]|$/);
}

/** @param {string} line */
function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/**
 * Cells beyond the head's join the last, so no text is dropped.
 * @param {"th" | "td"} tag @param {string} line @param {string[]} aligns
 */
function row(tag, line, aligns) {
  const texts = cells(line);
  texts.push(texts.splice(aligns.length - 1).join(" | "));
  return element(
    "tr",
    {},
    aligns.map((className, i) => element(tag, { className }, inlineNodes(texts[i] ?? ""))),
  );
}
