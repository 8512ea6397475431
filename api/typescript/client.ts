/** A client over the types that `npm run generate` makes of openapi.yaml. It runs in browsers and in Node. */
import createClient, { type Client } from "openapi-fetch";

import type { components, paths } from "./schema.js";

export type Schemas = components["schemas"];

export function connect(baseUrl: string, apiKey?: string): Client<paths> {
  return createClient<paths>({ baseUrl, headers: apiKey ? { Authorization: `Bearer ${apiKey}` } : {} });
}

/**
 * Packs a typed array. Unlike JSON's numbers, base64 keeps all 64 bits of an integer.
 * A bool tensor is a Uint8Array, and half precision a Uint16Array of its bits.
 */
export function pack(dtype: Schemas["DType"], shape: number[], values: ArrayBufferView): Schemas["InputTensor"] {
  const bytes = new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
  return { dtype, shape, base64: btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")) };
}

/** Returns the bytes of a tensor that was asked for with `encoding: "base64"`, for a typed array to view. */
export function unpack(tensor: Schemas["Tensor"]): ArrayBuffer {
  if (tensor.base64 === undefined) {
    throw new TypeError('the tensor has no base64; ask with encoding: "base64"');
  }
  return Uint8Array.from(atob(tensor.base64), (character) => character.charCodeAt(0)).buffer;
}
