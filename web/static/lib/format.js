// Figures and words, as people read them.

/** Three significant digits, but never fewer than the whole number has. @param {number} value */
export function round(value) {
  return value.toLocaleString("en", Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

/** @param {number} size */
export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  return `${round(size / 1024 ** power)} ${units[power]}`;
}

/** @param {number} micros */
export function duration(micros) {
  if (micros < 1e3) return `${round(Math.round(micros * 10) / 10)} µs`;
  return micros < 1e6 ? `${round(micros / 1e3)} ms` : `${round(micros / 1e6)} s`;
}

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** @param {(number | string)[]} sizes */
export const shape = (sizes) => (sizes.length > 0 ? sizes.join(" × ") : "scalar");

/** The time of day, with the date unless it is today. @param {string | number} when */
export function time(when) {
  const date = new Date(when);
  const day = date.toDateString() === new Date().toDateString() ? {} : /** @type {const} */ ({ month: "short", day: "numeric" });
  return date.toLocaleString("en", { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
}

/** Gives one of the server's messages a capital and a full stop, but leaves a name at its start as it is. @param {string} text */
export function sentence(text) {
  return text.replace(/^[a-z](?=[a-z]*(?:[ ,]|$))/, (first) => first.toUpperCase()).replace(/[^.!?…]$/, "$&.");
}

/** Turns any text into a name that the server takes. Where letters are lost, a checksum keeps different texts apart. @param {string} text */
export function toName(text) {
  const plain = text.normalize("NFKD").replace(/\p{M}/gu, "");
  const name = plain.replace(/[^\w.-]+/g, "_").replace(/^[._]+|_+$/g, "").slice(0, 190);
  if (name && !/(?![a-z])\p{L}/iu.test(plain)) return name;
  const checksum = new TextEncoder().encode(text).reduce((sum, byte) => Math.imul(sum ^ byte, 0x01000193) >>> 0, 0).toString(36);
  return `${name || "unnamed"}_${checksum}`;
}

/** Four significant digits of the spread, so that close values differ. @param {number} value @param {number} [spread] */
export function brief(value, spread = 0) {
  const extra = spread > 0 ? Math.ceil(Math.log10(Math.abs(value) / spread)) : 0;
  return String(Number(value.toPrecision(Math.min(4 + Math.max(extra, 0), 17))));
}

/** JSON with each part on one line where that fits the width. @param {unknown} value @returns {string} */
export function json(value, width = 110, indent = "") {
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const inner = `${indent}  `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const parts = Object.entries(value)
    .filter(([, member]) => member !== undefined)
    .map(([key, member]) => (Array.isArray(value) ? "" : `${JSON.stringify(key)}: `) + json(member, width, inner));
  const line = open + parts.join(", ") + close;
  const fits = indent.length + line.length <= width && !line.includes("\n");
  return fits || parts.every((part) => /^[-\d]/.test(part)) ? line : `${open}\n${inner}${parts.join(`,\n${inner}`)}\n${indent}${close}`;
}
