/** Uploads, downloads, inferences and runs whose tensors travel as raw bytes. */
import type { components, operations } from "./schema.js";

type Schemas = components["schemas"];

/** Each dtype's name on /v2, and its array. Half precision is held as its bits. */
const kinds = {
  bool: ["BOOL", Uint8Array],
  int8: ["INT8", Int8Array],
  int16: ["INT16", Int16Array],
  int32: ["INT32", Int32Array],
  int64: ["INT64", BigInt64Array],
  uint8: ["UINT8", Uint8Array],
  uint16: ["UINT16", Uint16Array],
  uint32: ["UINT32", Uint32Array],
  uint64: ["UINT64", BigUint64Array],
  float16: ["FP16", Uint16Array],
  bfloat16: ["BF16", Uint16Array],
  float32: ["FP32", Float32Array],
  float64: ["FP64", Float64Array],
  string: ["BYTES", Array],
} satisfies Record<Schemas["DType"], [Schemas["Datatype"], unknown]>;

type Integers = Int8Array | Int16Array | Int32Array | BigInt64Array | Uint8Array | Uint8ClampedArray | Uint16Array | Uint32Array | BigUint64Array;

export interface Tensor {
  dtype: Schemas["DType"];
  shape: number[];
  /** Row-major. */
  data: Integers | Float32Array | Float64Array | string[];
}

export interface Answer {
  outputs: Record<string, Tensor>;
  backend: Schemas["Backend"];
  /** The rest of the server's account, such as Server-Timing and X-Warning. */
  headers: Headers;
}

/** The server's refusal. The code is missing if the answer is a proxy's. */
export class TensordError extends Error {
  override name = "TensordError";
  readonly code?: Schemas["ErrorCode"];
  readonly status: number;

  constructor({ status, body }: Reply) {
    const text = new TextDecoder().decode(body);
    const failure: Partial<Schemas["Error"]> = text.startsWith('{"error":') ? JSON.parse(text) : {};
    super(failure.error ?? `HTTP ${status}: ${text.slice(0, 200)}`);
    this.code = failure.code;
    this.status = status;
  }
}

export interface Reply {
  status: number;
  headers: Headers;
  body: ArrayBuffer;
}

/** Sends one request, whose body is the parts in a row. */
export type Transport = (method: string, url: string, headers: Record<string, string>, parts: Uint8Array[]) => Promise<Reply>;

export const overFetch: Transport = async (method, url, headers, parts) => {
  const response = await fetch(url, { method, headers, body: parts.length > 0 ? joined(parts) : null });
  return { status: response.status, headers: response.headers, body: await response.arrayBuffer() };
};

/** A route's query and headers, such as `{ query: { device: "cuda" }, header: { "X-Session": "mine" } }`. */
type Options<Name extends keyof operations> = Omit<operations[Name]["parameters"], "path" | "cookie">;

const headerLength = "Inference-Header-Content-Length";
const lengthBytes = 4;

export function tensorCalls(baseUrl: string, commonHeaders: Record<string, string>, transport: Transport) {
  async function send(method: string, path: string, query: object | undefined, header: object | undefined, parts: Uint8Array[]) {
    const given = (fields = {}) => Object.entries(fields).filter(([, value]) => value !== undefined).map(([name, value]) => [name, String(value)]);
    const url = `${baseUrl.replace(/\/$/, "")}${path}?${new URLSearchParams(given(query))}`;
    const reply = await transport(method, url, { ...commonHeaders, ...Object.fromEntries(given(header)) }, parts);
    if (reply.status >= 300) throw new TensordError(reply);
    return reply;
  }

  /** Sends JSON, and the raw tensors that it mentions. */
  async function post(path: string, { query, header }: { query?: object; header?: object }, fields: object, raw: Uint8Array[]) {
    const text = new TextEncoder().encode(JSON.stringify(fields));
    const head = joined([text, new Uint8Array(-text.length & 7).fill(0x20)]); // the server uses aligned tensors where they lie
    return readAnswer(await send("POST", path, query, { ...header, [headerLength]: head.length }, [head, ...raw]));
  }

  return {
    async upload(name: string, tensor: Tensor, { query, header }: Options<"putTensor"> = {}): Promise<Schemas["TensorInfo"]> {
      const described = { ...query, format: "raw", dtype: tensor.dtype, shape: tensor.shape.join() };
      const { body } = await send("PUT", `/v1/tensors/${encodeURIComponent(name)}`, described, header, [toBytes(tensor)]);
      return JSON.parse(new TextDecoder().decode(body));
    },

    async download(name: string, { query, header }: Options<"getTensorData"> = {}): Promise<Tensor> {
      const { headers, body } = await send("GET", `/v1/tensors/${encodeURIComponent(name)}/data`, { ...query, format: "raw" }, header, []);
      return fromBytes(headers.get("X-Tensor-Dtype"), JSON.parse(`[${headers.get("X-Tensor-Shape")}]`), body);
    },

    /** Runs a model. `request` may add parameters, other inputs and a choice of outputs. */
    async infer(
      model: string,
      inputs: Record<string, Tensor>,
      { request = {}, version, ...options }: Options<"inferModel"> & { request?: Schemas["InferRequest"]; version?: number } = {},
    ): Promise<Answer> {
      const raw: Uint8Array[] = [];
      const described = [...(request.inputs ?? [])];
      for (const [name, tensor] of Object.entries(inputs)) {
        const bytes = toBytes(tensor);
        described.push({ name, datatype: kinds[tensor.dtype][0], shape: tensor.shape, parameters: { binary_data_size: bytes.length } });
        raw.push(bytes);
      }
      const path = `/v2/models/${encodeURIComponent(model)}${version === undefined ? "" : `/versions/${version}`}/infer`;
      return post(path, options, { ...request, inputs: described, parameters: { ...request.parameters, binary_data_output: true } }, raw);
    },

    /** Runs steps that read the inputs by name. */
    async run(request: Schemas["RunRequest"], inputs: Record<string, Tensor> = {}, options: Options<"run"> = {}): Promise<Answer> {
      const raw: Uint8Array[] = [];
      const operands: Record<string, unknown> = { ...request.inputs, ...inputs };
      for (const name of Object.keys(operands)) { // in the order that the JSON will have
        const tensor = inputs[name];
        if (tensor) {
          const bytes = toBytes(tensor);
          operands[name] = { dtype: tensor.dtype, shape: tensor.shape, binary_data_size: bytes.length };
          raw.push(bytes);
        }
      }
      return post("/v1/run", options, { ...request, inputs: operands }, raw);
    },
  };
}

export function joined(parts: Uint8Array[]) {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let end = 0;
  for (const part of parts) {
    whole.set(part, end);
    end += part.length;
  }
  return whole;
}

/** An output of a run, or of an inference. */
type RawOutput = { name: string; shape: number[] } & (
  | { dtype: string; binary_data_size: number }
  | { datatype: string; parameters: { binary_data_size: number } }
);

function readAnswer({ headers, body }: Reply): Answer {
  let end = Number(headers.get(headerLength) ?? body.byteLength);
  const fields: { outputs: RawOutput[] } & ({ backend: Schemas["Backend"] } | { parameters: Schemas["InferDecision"] }) = JSON.parse(
    new TextDecoder().decode(new Uint8Array(body, 0, end)),
  );
  const outputs = fields.outputs.map((output) => {
    const [dtype, size] = "dtype" in output ? [output.dtype, output.binary_data_size] : [output.datatype, output.parameters.binary_data_size];
    end += size;
    return [output.name, fromBytes(dtype, output.shape, body.slice(end - size, end))];
  });
  return { outputs: Object.fromEntries(outputs), backend: "backend" in fields ? fields.backend : backendOf(fields.parameters), headers };
}

function backendOf(decision: Schemas["InferDecision"]): Schemas["Backend"] {
  const { backend_requested: requested, backend_executed: executed, backend_reason_code: reason_code = null, backend_reason: reason = null } = decision;
  return { requested, executed, reason_code, reason };
}

function toBytes({ dtype, data }: Tensor): Uint8Array {
  const expected = kinds[dtype][1].name;
  const given = Array.isArray(data) ? Array.name : data[Symbol.toStringTag];
  if (given.replace("Clamped", "") !== expected) throw new TypeError(`the data of a ${dtype} tensor must be of type ${expected}, not ${given}`);
  if (!Array.isArray(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  const encoder = new TextEncoder();
  return joined(data.map((text) => encoder.encode(text)).flatMap((bytes) => [new Uint8Array(Uint32Array.of(bytes.length).buffer), bytes]));
}

function isDType(name: string): name is Schemas["DType"] {
  return name in kinds;
}

function fromBytes(spelled: string | null, shape: number[], buffer: ArrayBuffer): Tensor {
  const dtype = Object.keys(kinds).filter(isDType).find((name) => name === spelled || kinds[name][0] === spelled);
  if (!dtype) throw new TypeError(`the answer has the unknown dtype ${spelled}`);
  if (dtype !== "string") return { dtype, shape, data: new kinds[dtype][1](buffer) };
  const [view, decoder] = [new DataView(buffer), new TextDecoder("utf-8", { fatal: true, ignoreBOM: true })];
  const data: string[] = [];
  for (let end = 0; end < buffer.byteLength; ) {
    const length = view.getUint32(end, true);
    data.push(decoder.decode(new Uint8Array(buffer, end + lengthBytes, length)));
    end += lengthBytes + length;
  }
  return { dtype, shape, data };
}
