import assert from "node:assert/strict";
import { test } from "node:test";

import type { Client } from "openapi-fetch";

import { connect, pack, unpack, type Schemas, type Tensor } from "./client.js";
import * as node from "./node.js";
import type { paths } from "./schema.js";

assert(process.env.TENSORD_URL, "TENSORD_URL must name a server to test on");
const client = connect(process.env.TENSORD_URL);
const header = { "X-Session": `typescript-${process.pid}` };

const flatten: Schemas["Step"][] = [
  { op: "transpose", inputs: ["x"], outputs: ["column"] },
  { op: "reshape", inputs: ["column"], attrs: { shape: [-1] }, outputs: ["flat"] },
];

async function upload(body: Schemas["InputTensor"]) {
  const { error } = await client.PUT("/v1/tensors/{name}", { params: { path: { name: "x" }, header }, body });
  assert.equal(error, undefined);
}

async function saveModel(dtype: Schemas["DType"]) {
  const path = { name: `flatten-${dtype}` };
  const body = { inputs: { x: { dtype, shape: [1, -1] } }, steps: flatten, fetch: ["flat"] };
  assert.equal((await client.PUT("/v1/models/{name}", { params: { path }, body })).error, undefined);
  return path;
}

async function download(name: string, encoding?: Schemas["Encoding"]) {
  const { data, error } = await client.GET("/v1/tensors/{name}/data", { params: { path: { name }, header, query: { encoding } } });
  assert(typeof data === "object", error?.error);
  return data;
}

const packed: [Schemas["DType"], BigInt64Array | Float64Array | Uint8Array][] = [
  ["int64", BigInt64Array.of(2n ** 53n + 1n, -(2n ** 63n))],
  ["float64", Float64Array.of(0.1, NaN, -Infinity)],
  ["bool", Uint8Array.of(1, 0, 1)],
];
for (const [dtype, values] of packed) {
  await test(`${dtype} keeps its bits through base64`, async () => {
    await upload(pack(dtype, [1, values.length], values));
    const params = { header, query: { encoding: "base64" } } as const;
    const ran = await client.POST("/v1/run", { params, body: { steps: flatten, fetch: ["flat"] } });
    assert(typeof ran.data === "object", ran.error?.error);
    assert.deepEqual(ran.data.outputs.map(unpack), [values.buffer]);

    // The inference protocol has no base64, so such values reach a model by name.
    const parameters = { "input:x": "x", "store:flat": `inferred-${dtype}` };
    const inferred = await client.POST("/v2/models/{name}/infer", { params: { path: await saveModel(dtype), header }, body: { parameters } });
    assert.equal(inferred.error, undefined);
    const stored = await download(`inferred-${dtype}`, "base64");
    assert.deepEqual([stored.dtype, stored.shape, unpack(stored)], [dtype, [values.length], values.buffer]);
  });
}

const plain: [Schemas["DType"], Schemas["Datatype"], Schemas["Value"][]][] = [
  ["float64", "FP64", [0.1, "NaN", "-Infinity"]],
  ["bool", "BOOL", [true, false]],
];
for (const [dtype, datatype, data] of plain) {
  await test(`${dtype} keeps its values as JSON`, async () => {
    await upload({ dtype, data: [data] });
    assert.deepEqual((await download("x")).data, data);
    const ran = await client.POST("/v1/run", { params: { header }, body: { steps: flatten } });
    assert(typeof ran.data === "object", ran.error?.error);
    assert.deepEqual(ran.data.outputs[0]?.data, data);

    const body = { inputs: [{ name: "x", datatype, shape: [1, data.length], data }] };
    const inferred = await client.POST("/v2/models/{name}/infer", { params: { path: await saveModel(dtype) }, body });
    assert(typeof inferred.data === "object", inferred.error?.error);
    assert.deepEqual(inferred.data.outputs[0]?.data, data);
  });
}

await test("an error has a typed code", async () => {
  const { error } = await client.GET("/v1/tensors/{name}", { params: { path: { name: "missing" } } });
  const code: Schemas["ErrorCode"] | undefined = error?.code;
  assert.equal(code, "tensor_not_found");
});

await test("the client still passes for the generated one, and pack for more than one piece", async () => {
  const generated: Client<paths> = client;
  const values = Float64Array.from({ length: 10_001 }, (_, i) => Math.sin(i));
  await generated.PUT("/v1/tensors/{name}", { params: { path: { name: "x" }, header }, body: pack("float64", [10_000], values.subarray(1)) });
  assert.deepEqual(new Float64Array(unpack(await download("x", "base64"))), values.subarray(1));
});

await test("a body of bytes or of CSV goes as it is", async () => {
  // y = Neg(x) for two floats, in ONNX's protocol buffers.
  const port = (name: string) => `\x0f\n\x01${name}\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x02`;
  const graph = `\n\x0b\n\x01x\x12\x01y"\x03NegZ${port("x")}b${port("y")}`;
  const bytes = new TextEncoder().encode(`\x08\x08B\x02\x10\x11:${String.fromCharCode(graph.length)}${graph}`);
  for (const body of [bytes, Buffer.from(bytes), bytes.buffer, new Blob([bytes])]) {
    const { data, error } = await client.PUT("/v1/models/{name}", { params: { path: { name: "negate" } }, body });
    assert.equal(data?.platform, "onnxruntime_onnx", error?.error);
  }
  await client.PUT("/v1/tensors/{name}", { params: { path: { name: "x" }, header }, body: "a,b\n1,2\n" });
  assert.deepEqual((await download("x")).data, [1, 2]);
  // @ts-expect-error: this route takes only JSON
  assert.equal((await client.POST("/v1/rerank", { body: bytes })).error?.code, "invalid_request");
});

const raw: Tensor[] = [
  ...packed.map(([dtype, data]) => ({ dtype, shape: [1, data.length], data })),
  { dtype: "float32", shape: [1, 100_000], data: Float32Array.from({ length: 100_001 }, (_, i) => Math.sin(i)).subarray(1) },
  { dtype: "bfloat16", shape: [1, 2], data: Uint16Array.of(0x3f80, 0xc000) },
  { dtype: "string", shape: [1, 3], data: ["", "Köln 🐈", "\ufeffmark"] },
  { dtype: "int16", shape: [1, 0], data: new Int16Array() },
];
for (const [transport, calls] of Object.entries({ fetch: client, "node:http": node.connect(process.env.TENSORD_URL) })) {
  for (const x of raw) {
    await test(`${x.dtype} keeps its bits as raw bytes over ${transport}`, async () => {
      const flat = { ...x, shape: x.shape.slice(1) };
      assert.equal((await calls.upload("raw", x, { header })).dtype, x.dtype);
      assert.deepEqual(await calls.download("raw", { header }), x);

      const odd: Tensor = { dtype: "int8", shape: [3], data: Int8Array.of(1, 2, 3) }; // leaves what follows it unaligned
      const ran = await calls.run({ inputs: { literal: [5] }, steps: flatten, fetch: ["7", "flat"] }, { x, 7: odd });
      assert.deepEqual(ran.outputs, { 7: odd, flat });

      const inferred = await calls.infer((await saveModel(x.dtype)).name, { x }, { query: { device: "cpu" } });
      assert.deepEqual([inferred.outputs, inferred.backend], [{ flat }, { requested: "cpu", executed: "cpu", reason_code: null, reason: null }]);
    });
  }

  await test(`a call over ${transport} can store all its outputs, and says why it fails`, async () => {
    const x: Tensor = { dtype: "uint8", shape: [1, 1], data: Uint8ClampedArray.of(9) };
    const { outputs } = await calls.infer((await saveModel("uint8")).name, { x }, { header, request: { parameters: { "store:flat": "kept" } } });
    assert.deepEqual([outputs, (await download("kept")).data], [{}, [9]]);
    await calls.upload("scalar", { ...x, shape: [] }, { header });
    assert.deepEqual((await calls.download("scalar", { header })).shape, []);

    await assert.rejects(calls.download("missing"), { name: "TensordError", code: "tensor_not_found", status: 404 });
    await assert.rejects(calls.infer("flatten-uint8", { x }, { version: 2 }), { code: "model_not_found" });
    await assert.rejects(calls.infer("missing", { x }), { code: "model_not_found" });
    await assert.rejects(calls.upload("x", { ...x, shape: [2] }, { header }), { code: "invalid_request" });
    await assert.rejects(calls.upload("x", { dtype: "float32", shape: [1], data: Int32Array.of(1) }), /Float32Array, not Int32Array/);
  });
}
