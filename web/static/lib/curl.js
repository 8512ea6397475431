import { apiKey } from "./key.js";

/** A word of a shell command. @param {string} text */
export const quote = (text) => (/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/**
 * A request as a shell command. It names the key's variable, and never holds the key.
 * @param {string} method
 * @param {string} path
 * @param {string | File} [body]
 * @param {string} [header]
 */
export function curl(method, path, body, header) {
  const implied = method === (body === undefined ? "GET" : "POST");
  return [
    "curl",
    !implied && `-X ${method}`,
    quote(new URL(path, location.href).href),
    apiKey.needed && '-H "Authorization: Bearer $TENSORD_API_KEY"',
    header && `-H ${quote(header)}`,
    body instanceof File && `--data-binary ${quote(`@${body.name}`)}`,
    typeof body === "string" && `${body.trim().startsWith("@") ? "--data-raw" : "-d"} ${quote(body.trim())}`,
  ].filter(Boolean).join(" ");
}
