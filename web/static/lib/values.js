// A tensor's elements, read from its bytes: JSON's numbers would round those of an int64.

/** @typedef {number | bigint | boolean | string} Value */

/** @param {number} bits */
function float16(bits) {
  const exponent = (bits >> 10) & 0x1f;
  const fraction = bits & 0x3ff;
  const sign = bits >> 15 ? -1 : 1;
  if (exponent === 0x1f) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
}

const word = new DataView(new ArrayBuffer(4));

/** @param {number} bits */
function bfloat16(bits) {
  word.setUint16(0, bits);
  return word.getFloat32(0);
}

/** @type {Record<Exclude<Schema<"DType">, "string">, [size: number, read: (view: DataView, at: number) => Value]>} */
const layouts = {
  bool: [1, (view, at) => view.getUint8(at) !== 0],
  int8: [1, (view, at) => view.getInt8(at)],
  int16: [2, (view, at) => view.getInt16(at, true)],
  int32: [4, (view, at) => view.getInt32(at, true)],
  int64: [8, (view, at) => view.getBigInt64(at, true)],
  uint8: [1, (view, at) => view.getUint8(at)],
  uint16: [2, (view, at) => view.getUint16(at, true)],
  uint32: [4, (view, at) => view.getUint32(at, true)],
  uint64: [8, (view, at) => view.getBigUint64(at, true)],
  float16: [2, (view, at) => float16(view.getUint16(at, true))],
  bfloat16: [2, (view, at) => bfloat16(view.getUint16(at, true))],
  float32: [4, (view, at) => view.getFloat32(at, true)],
  float64: [8, (view, at) => view.getFloat64(at, true)],
};

export const dtypes = [...Object.keys(layouts), "string"];

/** The tensors that a safetensors file's header lists. It rejects for any other file. @param {Blob} file @returns {Promise<[string, {dtype: string, shape: number[]}][]>} */
export async function safetensorsEntries(file) {
  const longestHeader = 100e6;
  const length = Number(new DataView(await file.slice(0, 8).arrayBuffer()).getBigUint64(0, true));
  const header = JSON.parse(await file.slice(8, length < longestHeader ? 8 + length : 8).text());
  return Object.entries(header).filter(([key]) => key !== "__metadata__");
}

/** A preview looks at no more than these first elements. */
export const previewValues = 2 ** 18;

/** @param {number[]} sizes */
export const product = (sizes) => sizes.reduce((total, size) => total * size, 1);

/** The most bytes that a preview needs. @param {Schema<"DType">} dtype */
export const previewBytes = (dtype) => previewValues * (dtype === "string" ? 4 : layouts[dtype][0]);

/** Each string is its length and then its bytes. Long ones are cut. @param {ArrayBuffer} buffer */
function decodeStrings(buffer) {
  const longest = 500;
  const view = new DataView(buffer);
  const decoder = new TextDecoder();
  const strings = [];
  for (let at = 0; at + 4 <= buffer.byteLength; at += 4 + view.getUint32(at, true)) {
    const length = view.getUint32(at, true);
    const shown = Math.min(length, longest, buffer.byteLength - at - 4);
    strings.push(decoder.decode(new Uint8Array(buffer, at + 4, shown)) + (shown < length ? "…" : ""));
  }
  return strings;
}

/** @param {Schema<"DType">} dtype @param {ArrayBuffer} buffer */
export function decode(dtype, buffer) {
  if (dtype === "string") return decodeStrings(buffer);
  const [size, read] = layouts[dtype];
  const view = new DataView(buffer);
  return Array.from({ length: Math.min(Math.floor(buffer.byteLength / size), previewValues) }, (_, i) => read(view, i * size));
}

/** @param {Schema<"DType">} dtype @param {string} base64 */
export function decodeBase64(dtype, base64) {
  const text = atob(base64.slice(0, 4 * Math.ceil(previewBytes(dtype) / 3)));
  return decode(dtype, Uint8Array.from(text, (char) => char.charCodeAt(0)).buffer);
}

/** The shortest text that reads back as the same value. @param {Schema<"DType">} dtype @param {Value} value */
export function spell(dtype, value) {
  if (typeof value === "string") return JSON.stringify(value);
  if (Object.is(value, -0)) return "-0";
  if (typeof value !== "number" || !dtype.includes("float") || dtype === "float64") return String(value);
  for (let digits = 1; digits <= 9; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(value);
}

/** Of the finite values, the least, the greatest, the mean and the standard deviation. @param {Value[]} values */
export function summarise(values) {
  const finite = values.filter((value) => typeof value !== "string" && Number.isFinite(Number(value)));
  if (finite.length === 0) return undefined;
  const min = finite.reduce((a, b) => (b < a ? b : a));
  const max = finite.reduce((a, b) => (b > a ? b : a));
  // Scaling by a power of two is exact, and keeps sums and squares of large doubles finite.
  const scale = 2 ** Math.min(Math.floor(Math.log2(Math.max(Math.abs(Number(min)), Math.abs(Number(max))) || 1)), 1023);
  const scaled = finite.map((value) => Number(value) / scale);
  const mean = scaled.reduce((sum, value) => sum + value, 0) / finite.length;
  const variance = scaled.reduce((sum, value) => sum + (value - mean) ** 2, 0) / finite.length;
  return { finite, min, max, mean: mean * scale, deviation: Math.sqrt(variance) * scale };
}
