// Calls to the server. Paths are relative, so that the dashboard also works below a proxy's prefix.
import { apiKey } from "./key.js";

export class ApiError extends Error {
  /** @param {number} status @param {string} body */
  constructor(status, body) {
    /** @type {Partial<Omit<Schema<"Error">, "error">> & {error?: string | {message: string, code: string}}} */
    let answer = {};
    try {
      answer = JSON.parse(body) ?? {};
    } catch {
      // A proxy's own error page is no JSON.
    }
    // OpenAI's routes wrap their errors.
    const { error, code } = typeof answer.error === "object" ? { error: answer.error.message, code: answer.error.code } : answer;
    super(/** @type {string | undefined} */ (error) ?? `the server answered with status ${status}`);
    this.status = status;
    this.code = code;
    this.backend = answer.backend;
  }
}

export class Unreachable extends Error {
  message = "the server does not answer";
}

/**
 * Sends a request. On a 401 it asks for a key and sends it again; any other failure throws.
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function request(path, options) {
  for (;;) {
    const key = apiKey.value;
    const response = await fetch(path, { cache: "no-store", ...options, headers: apiKey.headers }).catch(() => {
      options?.signal?.throwIfAborted();
      throw new Unreachable();
    });
    if (response.ok) return response;
    const error = new ApiError(response.status, await response.text());
    if (error.status !== 401) throw error;
    await apiKey.replace(key);
  }
}

/**
 * @typedef {{
 *   "v1/devices": Schema<"DeviceList">, "v1/runtime": Schema<"Runtime">, "v1/events": Schema<"EventList">,
 *   "v1/tensors": Schema<"TensorList">, "v1/models": Schema<"ModelList">, "v1/ops": Schema<"OperatorList">,
 *   "v2/models/stats": Schema<"StatisticsList">,
 * }} Answers
 */

/**
 * @template {keyof Answers} Path
 * @param {Path} path
 * @param {Query} [query]
 * @returns {Promise<Answers[Path]>}
 */
export async function get(path, query = {}) {
  return (await request(withQuery(path, query))).json();
}

/** @typedef {Record<string, string | number | undefined>} Query An empty or undefined parameter is left out. */

/** @param {string} path @param {Query} query */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  return given.length > 0 ? `${path}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : path;
}

/**
 * Sends a file with PUT. Only XMLHttpRequest reports an upload's progress.
 * @param {string} path
 * @param {Blob} file
 * @param {import("../parts/uploads.js").Transfer} transfer
 * @returns {Promise<void>}
 */
export function upload(path, file, { headers, signal, onProgress, onSent }) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const xhr = new XMLHttpRequest();
    xhr.open("PUT", path);
    const all = { "Content-Type": "application/octet-stream", ...headers, ...apiKey.headers };
    for (const [name, value] of Object.entries(all)) xhr.setRequestHeader(name, value);
    xhr.upload.onprogress = (event) => onProgress(event.loaded, event.total);
    xhr.upload.onload = onSent;
    xhr.onload = () => (xhr.status < 300 ? resolve() : reject(new ApiError(xhr.status, xhr.responseText)));
    xhr.onerror = () => reject(new Error("the upload broke off: the file cannot be read, or the server is gone or has refused it early"));
    xhr.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => xhr.abort());
    xhr.send(file);
  });
}
