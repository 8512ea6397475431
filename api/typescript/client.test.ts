import assert from "node:assert/strict";
import { test } from "node:test";

import { connect, pack, unpack, type Schemas } from "./client.js";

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
