import { apiKey } from "./key.js";

/** @param {string} text */
const quote = (text) => (/^[\w./:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/**
 * A request as a shell command. It names the key's variable, and never holds the key.
 * @param {string} method
 * @param {string} path
 * @param {string} [body]
 */
export function curl(method, path, body) {
  const implied = method === (body === undefined ? "GET" : "POST");
  return [
    "curl",
    !implied && `-X ${method}`,
    quote(new URL(path, location.href).href),
    apiKey.value && '-H "Authorization: Bearer $TENSORD_API_KEY"',
    body !== undefined && `${body.trim().startsWith("@") ? "--data-raw" : "-d"} ${quote(body.trim())}`,
  ].filter(Boolean).join(" ");
}
