// Tables that are redrawn in place: a cell that has not changed keeps its nodes, and so a user's selection.

import { element } from "./dom.js";
import { percent } from "./format.js";

export const NONE = "–";

const TONES = {
  good: ["ready", "good", "promoted"],
  busy: ["starting", "draining", "stopping", "unsure", "preparing", "verifying", "judging", "promoting"],
  bad: ["ejected", "bad", "rolling_back", "rolled_back", "not ready"],
};

/** A state, in its colour. @param {string} state */
export function badge(state, text = state.replaceAll("_", " ")) {
  const tone = Object.entries(TONES).find(([, states]) => states.includes(state))?.[0] ?? "";
  return element("span", { className: `badge ${tone}` }, [text]);
}

/** @param {number | undefined} share */
export function gauge(share) {
  if (share === undefined || !Number.isFinite(share)) return NONE;
  const filled = element("span");
  filled.style.width = `${(100 * Math.min(share, 1)).toFixed(1)}%`;
  return element("span", {}, [element("span", { className: "gauge" }, [filled]), percent(share)]);
}

/** @param {number | null | undefined} count */
export const whole = (count) => count?.toLocaleString("en") ?? NONE;

/**
 * Gives `parent` these children, and leaves alone those that it has already.
 * @param {Element} parent @param {(Node | string)[]} children
 */
export function update(parent, children) {
  children.forEach((child, i) => {
    const node = typeof child === "string" ? document.createTextNode(child) : child;
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof HTMLTableRowElement) update(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/**
 * @template Row
 * @typedef {[title: string, kind: "" | "name" | "number" | "prose", cell: (row: Row) => Node | string]} Column
 */

/**
 * Returns the function that draws the rows.
 * @template Row @param {HTMLTableElement} table @param {Column<Row>[]} columns
 * @param {string} whenEmpty @returns {(rows: Row[]) => void}
 */
export function tableOf(table, columns, whenEmpty) {
  const titles = columns.map(([title, className]) => element("th", { className, scope: "col" }, [title]));
  const body = element("tbody");
  table.append(element("thead", {}, [element("tr", {}, titles)]), body);

  /** @param {Row} row */
  const cells = (row) =>
    columns.map(([, className, cell]) => {
      const content = cell(row);
      return element("td", className === "name" ? { className, title: `${content}` } : { className }, [content]);
    });
  const empty = () => [element("td", { colSpan: columns.length, className: "note" }, [whenEmpty])];
  return (rows) => update(body, (rows.length ? rows.map(cells) : [empty()]).map((row) => element("tr", {}, row)));
}

/** Whether the texts hold every word of the query. @param {string[]} texts @param {string} query */
export function matches(texts, query) {
  const all = texts.join(" ").toLowerCase();
  return query.toLowerCase().split(/\s+/).every((word) => all.includes(word));
}
