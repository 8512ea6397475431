// The dashboard decodes tensors itself, so its numbers are checked here. browsertest/ tries the pages.
import assert from "node:assert/strict";
import { test } from "node:test";

import { brief, bytes, duration, json, toName } from "./static/lib/format.js";
import { decode, decodeBase64, spell, summarise } from "./static/lib/values.js";

const spelled = (dtype, array) => decode(dtype, array.buffer).map((value) => spell(dtype, value));

test("every value reads as it is", () => {
  assert.deepEqual(spelled("int64", BigInt64Array.of(2n ** 53n + 1n, -1n)), ["9007199254740993", "-1"]);
  assert.deepEqual(spelled("uint64", BigUint64Array.of(2n ** 64n - 1n)), ["18446744073709551615"]);
  assert.deepEqual(spelled("float32", Float32Array.of(0.1, -0, NaN, 16777215)), ["0.1", "-0", "NaN", "16777215"]);
  assert.deepEqual(spelled("float64", Float64Array.of(0.1 + 0.2)), ["0.30000000000000004"]);
  assert.deepEqual(decode("float16", Uint16Array.of(0x3c00, 0xc100, 1, 0x7bff, 0xfc00, 0x7e00).buffer), [1, -2.5, 2 ** -24, 65504, -Infinity, NaN]);
  assert.deepEqual(decode("bfloat16", Uint16Array.of(0x3f80, 0xc020, 0x7f80).buffer), [1, -2.5, Infinity]);
  assert.deepEqual(decodeBase64("bool", "AQAB"), [true, false, true]);
});

test("a summary skips what is not finite, and does not overflow", () => {
  const { min, max, mean, deviation } = summarise([1, 3, NaN, Infinity]);
  assert.deepEqual([min, max, mean, deviation], [1, 3, 2, 1]);
  assert.equal(summarise([-1e308, 1e308]).deviation, 1e308);
  assert.equal(summarise([NaN]), undefined);
});

test("figures and names", () => {
  assert.deepEqual([0, 1023, 1536, 80 * 2 ** 30].map(bytes), ["0 B", "1,023 B", "1.5 KiB", "80 GiB"]);
  assert.deepEqual([0.04, 12.34, 1500, 2e6].map(duration), ["0 µs", "12.3 µs", "1.5 ms", "2 s"]);
  assert.deepEqual([".my data (1)", "café"].map(toName), ["my_data_1", "cafe"]);
  assert.equal(new Set(["数据1", "模型1", "…", "!"].map(toName)).size, 4);
  assert.deepEqual([brief(101327.04, 4), brief(1 / 3, 2), brief(0, 1), brief(1e300, 1e-300)], ["101327.04", "0.3333", "0", "1e+300"]);
  const body = { steps: Array(9).fill({ op: 'a"b', inputs: [1, null] }) };
  assert.deepEqual(JSON.parse(json(body)), body);
});
