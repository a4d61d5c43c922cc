// Numbers as people read them.

const DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} value */
export const figure = (value) => DIGITS.format(value);

/** @param {number} seconds */
export const duration = (seconds) => (seconds < 1 ? `${figure(1000 * seconds)} ms` : `${figure(seconds)} s`);

/** @param {number} share */
export const percent = (share) => `${figure(Math.round(1000 * share) / 10)}%`;

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
