// Values that outlive a reload. Where the browser keeps none, the page works without.

/** @typedef {"sessionStorage" | "localStorage"} Place the first lasts as long as the tab */

// Each place has it under `cairn.format`, and it is the database's version. What a later release has stored
// is neither read nor changed.
const FORMAT = 1;

/** @param {Place} place */
function isLater(place) {
  try {
    return Number(window[place].getItem("cairn.format")) > FORMAT;
  } catch {
    return false;
  }
}

/** Throws an error that is meant for the user. */
export function checkStoredFormat() {
  if (isLater("localStorage") || isLater("sessionStorage"))
    throw new Error(
      "A later cairn stored this page's settings or chat, so this one leaves them alone. " +
        "To keep changes, use a newer cairn, or clear this site's data.",
    );
}

/** @template T @param {Place} place @param {string} name @param {T} otherwise @returns {T} */
export function recall(place, name, otherwise) {
  if (isLater(place)) return otherwise;
  try {
    return JSON.parse(window[place].getItem(`cairn.${name}`) ?? "null") ?? otherwise;
  } catch {
    return otherwise;
  }
}

/** @param {Place} place @param {string} name @param {unknown} value */
export function remember(place, name, value) {
  if (isLater(place)) return;
  try {
    window[place].setItem("cairn.format", String(FORMAT));
    window[place].setItem(`cairn.${name}`, JSON.stringify(value));
  } catch (error) {
    console.warn(`${name} will not survive a reload: ${error}`);
  }
}

// Session storage holds a few megabytes, so it has only the files' names, and a database has their bytes.
// All tabs share that, and none can tell that another has closed for good: what is left behind expires.

const FILE_LIFE_MS = 7 * 24 * 3600 * 1000;

/** @type {Promise<IDBDatabase> | undefined} */
let database;

function openDatabase() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("cairn", FORMAT);
    request.onupgradeneeded = () => request.result.createObjectStore("files").createIndex("keptMs", "keptMs");
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** @template T @param {(store: IDBObjectStore) => IDBRequest<T>} ask @returns {Promise<T>} */
async function transact(ask) {
  const transaction = (await (database ??= openDatabase())).transaction("files", "readwrite");
  const request = ask(transaction.objectStore("files"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

/** Rejects if there is no room. @param {string} id @param {string} url */
export function keepFile(id, url) {
  return transact((store) => store.put({ url, keptMs: Date.now() }, id));
}

/** @param {string} id @returns {Promise<string | undefined>} */
export async function fetchFile(id) {
  return (await transact((store) => store.get(id)).catch(() => undefined))?.url;
}

/** @param {string} id */
export function forgetFile(id) {
  transact((store) => store.delete(id)).catch(() => {});
}

export async function forgetOldFiles() {
  const old = IDBKeyRange.upperBound(Date.now() - FILE_LIFE_MS);
  const ids = await transact((store) => store.index("keptMs").getAllKeys(old)).catch(() => []);
  ids.map(String).forEach(forgetFile);
}
