// Talks to the server. Addresses are relative, so the page also works under a proxy's prefix.
// Every error that leaves here has a message meant for the user.

import { askForKey, keyHeaders } from "./key.js";

/**
 * @typedef {{ role: string, content: string | object[], reasoning_content?: string }} Message
 * @typedef {{ prompt_tokens: number, completion_tokens: number,
 *             prompt_tokens_details?: { cached_tokens?: number } }} Usage
 * @typedef {{ content: string, reasoning: string, finish?: string, usage?: Usage, read?: number,
 *             seconds: number }} Piece `read` is the share of a long prompt that the model has been
 *             through; `seconds` have passed since the request was sent
 */

const BROKEN = "The connection to the server broke before the reply ended.";

/** @param {string} path @param {RequestInit} options @param {boolean} mayAskForKey */
async function call(path, options = {}, mayAskForKey = true) {
  for (;;) {
    const headers = { ...options.headers, ...keyHeaders() };
    const sentMs = performance.now();
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("Cannot reach the server. Check that it is running.");
    });
    if (response.ok) return { response, sentMs };
    if (response.status !== 401) throw await refusal(response);
    if (!mayAskForKey || !(await askForKey())) throw new Error("The server needs an API key.");
  }
}

/** @param {Response} response */
async function refusal(response) {
  const body = await response.json().catch(() => null);
  const reason = body?.error?.message ?? response.statusText;
  return new Error(`The server answered ${response.status}${reason ? `: ${reason}` : "."}`);
}

/** @returns {Promise<string>} */
export async function modelName() {
  const { response } = await call("v1/models");
  return (await response.json()).data[0].id;
}

export async function metricsText() {
  const { response } = await call("metrics", { signal: AbortSignal.timeout(10000) }, false);
  return response.text();
}

/**
 * The pieces of a reply, as they come.
 * @param {{ model: string, messages: Message[] }} request @param {AbortSignal} signal
 * @returns {AsyncGenerator<Piece>}
 */
export async function* chat(request, signal) {
  const body = JSON.stringify({ ...request, stream: true, stream_options: { include_usage: true } });
  const headers = { "Content-Type": "application/json" };
  const { response, sentMs } = await call("v1/chat/completions", { method: "POST", headers, body, signal });
  for await (const line of eventLines(response)) {
    const seconds = (performance.now() - sentMs) / 1000;
    const progress = /^: prefill (\d+)\/(\d+)/.exec(line);
    if (progress) yield { content: "", reasoning: "", read: +progress[1] / +progress[2], seconds };
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const { error, choices, usage } = JSON.parse(data);
    if (error) throw new Error(`The reply failed: ${error.message}`);
    const { delta, finish_reason: finish } = choices[0] ?? {};
    yield {
      content: delta?.content ?? "",
      reasoning: delta?.reasoning_content ?? "",
      finish,
      usage,
      seconds,
    };
  }
  throw new Error(BROKEN);
}

/** The lines of an event stream. @param {Response} response */
async function* eventLines(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (reader) {
    const { done, value } = await reader.read().catch(() => {
      throw new Error(BROKEN);
    });
    if (done) return;
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    yield* lines;
  }
}
