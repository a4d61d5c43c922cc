// Values that outlive a reload. Where the browser keeps none, the page works without.

/** @typedef {"sessionStorage" | "localStorage"} Place the first lasts as long as the tab */

/** @template T @param {Place} place @param {string} name @param {T} otherwise @returns {T} */
export function recall(place, name, otherwise) {
  try {
    return JSON.parse(window[place].getItem(`cairn.${name}`) ?? "null") ?? otherwise;
  } catch {
    return otherwise;
  }
}

/** @param {Place} place @param {string} name @param {unknown} value */
export function remember(place, name, value) {
  try {
    window[place].setItem(`cairn.${name}`, JSON.stringify(value));
  } catch (error) {
    console.warn(`${name} will not survive a reload: ${error}`);
  }
}
