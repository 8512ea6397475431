import { request } from "./api.js";
import { h } from "./dom.js";

/** Saves an answer as a file. A plain link could carry no key, and would save an error as the file. @param {string} path @param {string} name */
export async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Reads an answer up to a size, and hangs up on the rest. @param {Response} response @param {number} most */
export async function firstBytes(response, most) {
  const reader = response.body?.getReader();
  const chunks = [];
  for (let size = 0; reader && size < most; ) {
    const { value } = await reader.read();
    if (!value) break;
    chunks.push(value);
    size += value.length;
  }
  await reader?.cancel();
  return new Blob(chunks).slice(0, most).arrayBuffer();
}
