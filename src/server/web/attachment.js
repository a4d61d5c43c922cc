// A picture or a PDF that goes with a message. The server judges the bytes; this only carries them.

import { element } from "./dom.js";
import { fetchFile, forgetFile, keepFile } from "./storage.js";

const PDF = "application/pdf";

/**
 * @typedef {{ id: string, name: string, type: string }} Saved
 * @typedef {{ text: string, files: Attachment[] }} Prompt
 */

export class Attachment {
  /** @type {Promise<string | undefined>} a data URL, unless the bytes are lost */
  #url;

  /** @param {Saved} saved @param {Promise<string | undefined>} url */
  constructor(saved, url) {
    this.saved = saved;
    this.#url = url;
  }

  /**
   * Reads the file at once, since it may change on disk. `onUnkept` learns that a reload would lose it.
   * @param {File} file @param {() => void} onUnkept
   */
  static from(file, onUnkept) {
    const type = /\.pdf$/i.test(file.name) ? PDF : file.type;
    const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const url = dataUrl(new Blob([file], { type }));
    url.then((text) => text && keepFile(id, text)).catch(onUnkept);
    return new Attachment({ id, name: file.name, type }, url);
  }

  /** @param {Saved} saved */
  static restore(saved) {
    return new Attachment(saved, fetchFile(saved.id));
  }

  /** A file without a type may still be a picture. @param {File} file */
  static accepts({ type }) {
    return !type || type === PDF || type.startsWith("image/");
  }

  forget() {
    this.#url.then(() => forgetFile(this.saved.id)); // once it has been kept
  }

  /** A lost file is named, so that the model knows what the talk was about. */
  async part() {
    const { name, type } = this.saved;
    const url = await this.#url;
    if (!url) return { type: "text", text: `[${name} is no longer attached]\n` };
    if (type === PDF) return { type: "file", file: { filename: name, file_data: url } };
    return { type: "image_url", image_url: { url } };
  }

  /** The name, until the picture has loaded; a PDF keeps it. */
  preview() {
    const { name, type } = this.saved;
    const label = element("span", { className: "file-name", dir: "auto" }, [name]);
    const node = element("li", { title: name }, [label]);
    this.#url.then((url) => {
      if (!url) {
        label.prepend("Lost: ");
        node.className = "lost";
      } else if (type !== PDF) {
        const picture = element("img", { src: url, alt: name, draggable: false });
        picture.onload = () => label.replaceWith(picture);
      }
    });
    return node;
  }
}

/** @param {Blob} blob @returns {Promise<string | undefined>} */
function dataUrl(blob) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onloadend = () => resolve(reader.error ? undefined : String(reader.result));
    reader.readAsDataURL(blob);
  });
}

/** A user's message as the API takes it: the files, and then the words about them. @param {Prompt} prompt */
export async function contentOf({ text, files }) {
  if (!files.length) return text;
  const parts = await Promise.all(files.map((file) => file.part()));
  return text.trim() ? [...parts, { type: "text", text }] : parts;
}
