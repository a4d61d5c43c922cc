// Markdown within one line: code, emphasis and links, in one pass. HTML stays text, and an image
// becomes a link, so nothing that a model writes can make the browser fetch anything.

import { element } from "./dom.js";

const SAFE_SCHEMES = ["http:", "https:", "mailto:"];
const MAX_OPENERS = 8; // bounds both the search for a partner and the depth of the tree

const TOKEN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`+)/,
    /!?\[(?<label>[^[\]]*)\]\((?<target>(?:[^\s()]|\([^\s()]*\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /<(?<bracketed>(?:https?|mailto):[^\s<>]+)>/,
    /(?<bare>\bhttps?:\/\/(?:[\w#-'*-/:;=?@~!]|\([\w%.,-]*\)){1,2000}(?<![.,:;!?'*_~]))/,
    /(?<run>\*+|_+|~+)/,
  ]
    .map((part) => part.source)
    .join("|"),
);

/** @typedef {{ marks: Text, at: number }} Opener a run of `*`, `_` or `~`, and its index among the nodes */

/**
 * @param {string} text
 * @param {boolean} inLink links do not nest
 * @returns {(Node | string)[]}
 */
export function inlineNodes(text, inLink = false) {
  /** @type {(Node | string)[]} */
  const nodes = [];
  /** @type {Opener[]} */
  const openers = [];
  const unclosed = new Set();
  const tokens = new RegExp(TOKEN, "g");
  let done = 0;
  for (let match; (match = tokens.exec(text)); done = tokens.lastIndex) {
    const { escaped, ticks, label, target, bracketed, bare, run } = match.groups ?? {};
    if (match.index > done) nodes.push(text.slice(done, match.index));
    if (escaped) {
      nodes.push(escaped);
    } else if (ticks) {
      const end = unclosed.has(ticks) ? -1 : closingTicks(text, tokens.lastIndex, ticks);
      nodes.push(end < 0 ? ticks : codeSpan(text.slice(tokens.lastIndex, end)));
      if (end < 0) unclosed.add(ticks);
      else tokens.lastIndex = end + ticks.length;
    } else if (run) {
      addRun(nodes, openers, run, text[match.index - 1] ?? " ", text[tokens.lastIndex] ?? " ");
    } else {
      nodes.push((!inLink && link(target ?? bracketed ?? bare, label)) || match[0]);
    }
  }
  if (done < text.length) nodes.push(text.slice(done));
  return nodes;
}

/** @param {string} text @param {number} from @param {string} ticks */
function closingTicks(text, from, ticks) {
  const runs = /`+/g;
  runs.lastIndex = from;
  for (let run; (run = runs.exec(text)); ) if (run[0] === ticks) return run.index;
  return -1;
}

/** @param {string} code */
function codeSpan(code) {
  return element("code", {}, [code.replace(/^ (.+) $/, "$1")]);
}

/**
 * Null unless the address is whole and its scheme is safe.
 * @param {string} address @param {string} [label]
 */
function link(address, label) {
  let url;
  try {
    url = new URL(address);
  } catch {
    return null;
  }
  if (!SAFE_SCHEMES.includes(url.protocol)) return null;
  const properties = { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" };
  return element("a", properties, label ? inlineNodes(label, true) : [address]);
}

/**
 * Lets a run of marks close emphasis. What is left of it stays text, and may open some.
 * @param {(Node | string)[]} nodes @param {Opener[]} openers
 * @param {string} run @param {string} before @param {string} after the characters beside it
 */
function addRun(nodes, openers, run, before, after) {
  const mark = run[0];
  const counts = mark === "~" ? run.length === 2 : run.length <= 3;
  /** Whether emphasis may lie on the `inner` side. snake_case and 2*3*4 are left alone. */
  const faces = (/** @type {string} */ inner, /** @type {string} */ outer) =>
    counts &&
    /\S/.test(inner) &&
    !(mark === "_" && /[\p{L}\p{N}]/u.test(outer)) &&
    !/\d\d/.test(inner + outer);

  while (run && faces(before, after)) {
    const index = openers.findLastIndex((opener) => opener.marks.data[0] === mark);
    if (index < 0) break;
    const { marks, at } = openers[index];
    const used = Math.min(2, run.length, marks.length);
    nodes.push(element(mark === "~" ? "del" : used === 2 ? "strong" : "em", {}, nodes.splice(at + 1)));
    marks.deleteData(0, used);
    run = run.slice(used);
    openers.length = marks.length ? index + 1 : index;
  }
  if (!run) return;
  const marks = new Text(run);
  if (faces(after, before)) openers.push({ marks, at: nodes.length });
  if (openers.length > MAX_OPENERS) openers.shift();
  nodes.push(marks);
}
