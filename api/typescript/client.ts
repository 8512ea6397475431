/** A client over the types that `npm run generate` makes of openapi.yaml. It runs in browsers and in Node. */
import createClient, { type Client } from "openapi-fetch";

import type { components, paths } from "./schema.js";
import { overFetch, tensorCalls, type Transport } from "./tensors.js";

export { TensordError, type Answer, type Tensor } from "./tensors.js";

export type Schemas = components["schemas"];

/** A file's content, such as a model or an image. */
export type Bytes = ArrayBuffer | ArrayBufferView | Blob;

/** The generator calls a binary body a string. This lets it be bytes too. */
type WithBytes<Operation> = Operation extends { requestBody: { content: infer Content } }
  ? Extract<keyof Content, "application/octet-stream" | "image/*"> extends never
    ? Operation
    : Omit<Operation, "requestBody"> & { requestBody: { content: Content & { "application/bytes": Bytes } } }
  : Operation;

type Routes = { [Path in keyof paths]: { [Method in keyof paths[Path]]: WithBytes<paths[Path][Method]> } };

/**
 * Returns the routes, as GET, PUT, POST and DELETE, and the calls of tensors.ts.
 * A body of bytes, or a string such as CSV, goes as it is, and any other as JSON.
 */
export function connect(baseUrl: string, apiKey?: string, transport: Transport = overFetch): Client<Routes> & ReturnType<typeof tensorCalls> {
  // Compressing an answer's tensors takes longer than it saves.
  const headers = { "Accept-Encoding": "identity", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  const bodySerializer = (body: unknown) =>
    typeof body === "string" || body instanceof ArrayBuffer || ArrayBuffer.isView(body) || body instanceof Blob ? body : JSON.stringify(body);
  return { ...createClient<Routes>({ baseUrl, headers, bodySerializer }), ...tensorCalls(baseUrl, headers, transport) };
}

/**
 * Packs a typed array into JSON; the client's upload, infer and run send its bytes, which is far faster.
 * Unlike JSON's numbers, base64 keeps all 64 bits of an integer.
 * A bool tensor is a Uint8Array, and half precision a Uint16Array of its bits.
 */
export function pack(dtype: Schemas["DType"], shape: number[], values: ArrayBufferView): Schemas["InputTensor"] {
  const bytes = new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
  const piece = 3 * 4096; // a multiple of 3 needs no padding, and a call takes only so many arguments
  let base64 = "";
  for (let start = 0; start < bytes.length; start += piece) {
    base64 += btoa(Reflect.apply(String.fromCharCode, null, bytes.subarray(start, start + piece)));
  }
  return { dtype, shape, base64 };
}

/** Returns the bytes of a tensor that was asked for with `encoding: "base64"`, for a typed array to view. */
export function unpack(tensor: Schemas["Tensor"]): ArrayBuffer {
  if (tensor.base64 === undefined) {
    throw new TypeError('the tensor has no base64; ask with encoding: "base64"');
  }
  const text = atob(tensor.base64);
  return new Uint8Array(text.length).map((_, i) => text.charCodeAt(i)).buffer;
}
