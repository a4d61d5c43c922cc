// Builds the page's nodes. A string becomes a text node, never markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

/**
 * An element of index.html.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(selector, type) {
  const node = document.querySelector(selector);
  if (!(node instanceof type)) throw new Error(`the page has no ${type.name} at ${selector}`);
  return node;
}

/** Has a screen reader say the text. @param {string} text */
export function announce(text) {
  find("#announcer", HTMLElement).replaceChildren(text);
}

/** Shows what went wrong; "" clears it. @param {unknown} error */
export function showError(error) {
  find("#error", HTMLElement).textContent = error instanceof Error ? error.message : String(error);
}
