// Sizes for a model's variable axes, and requests of ones that have those sizes.
import { ApiError, request } from "./api.js";
import { curl, quote } from "./curl.js";
import { json } from "./format.js";
import { apiKey } from "./key.js";
import { product } from "./values.js";

/** @typedef {Schema<"ModelInfo">} Model */
/** @typedef {Record<string, number>} Sizes By the model's name for a size, or else by input and axis. */

/** Most strides and windows divide one of these. */
const lengths = [32, 256, 512, 1];
const mostSpelledOut = 64;

/** @param {Model} model */
const requiredInputs = ({ inputs = [] }) => inputs.filter((port) => !port.optional);

/** @param {Schema<"ModelPort">} port @param {number} axis */
const keyOf = (port, axis) => port.symbols?.[axis] || `${port.name}[${axis}]`;

/** @param {Model} model @param {Sizes} sizes */
export const sizedInputs = (model, sizes) => requiredInputs(model).map((port) =>
  ({ name: port.name, dtype: port.dtype ?? "float32", shape: (port.shape ?? [1]).map((size, axis) => (size < 0 ? sizes[keyOf(port, axis)] ?? 1 : size)) }));

/**
 * A batch of one, an empty past, and one length for all else.
 * @param {Model} model
 * @param {number} length
 * @param {(shape: number[]) => number} batchAxis
 */
function guess(model, length, batchAxis) {
  /** @type {Sizes} */
  const sizes = {};
  for (const port of requiredInputs(model)) {
    port.shape?.forEach((size, axis, shape) => {
      const key = keyOf(port, axis);
      if (size < 0) sizes[key] ??= axis === batchAxis(shape) || /batch/i.test(key) ? 1 : /^past\w*$/.test(key) ? 0 : length;
    });
  }
  return sizes;
}

/** A model does not declare which sizes it takes, so guesses are planned until one fits. @param {Model} model @param {AbortSignal} signal */
export async function findSizes(model, signal) {
  const guesses = lengths.flatMap((length) => [guess(model, length, () => 0), guess(model, length, (shape) => shape.indexOf(-1))]);
  const distinct = [...new Map(guesses.map((sizes) => [JSON.stringify(sizes), sizes])).values()];
  if (distinct.length === 1 || !apiKey.allows("use")) return distinct[0];
  for (const sizes of distinct) {
    try {
      await request("v1/plan", { method: "POST", body: JSON.stringify(runOf(model, sizes)), signal });
      return sizes;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
    }
  }
  return distinct[0];
}

/** @param {Model} model @param {Sizes} sizes @returns {Schema<"RunRequest">} */
export function runOf(model, sizes) {
  const inputs = sizedInputs(model, sizes).map((input, i) => ({ ...input, as: `in${i}` }));
  const strings = inputs.filter(({ dtype }) => dtype === "string").map(({ as, dtype, shape }) => [as, { dtype, shape, data: Array(product(shape)).fill("a") }]);
  const fills = inputs.filter(({ dtype }) => dtype !== "string").map(({ as, dtype, shape }) => ({ op: "full", attrs: { shape, value: 1, dtype }, outputs: [as] }));
  return {
    inputs: strings.length > 0 ? Object.fromEntries(strings) : undefined,
    steps: [...fills, { model: model.name, feed: Object.fromEntries(inputs.map(({ name, as }) => [name, as])) }],
  };
}

/** @param {Schema<"DType">} dtype */
const datatypeOf = (dtype) => (dtype === "string" ? "BYTES" : dtype.replace("bfloat", "bf").replace("float", "fp").toUpperCase());

/** The model's call on /v2, as a command. jq writes the values where they are many. @param {Model} model @param {Sizes} sizes */
export function inferCommand(model, sizes) {
  const inputs = sizedInputs(model, sizes).filter(({ name }) => !model.state_outputs?.[name]);
  const few = inputs.every(({ shape }) => product(shape) <= mostSpelledOut);
  const body = json({
    parameters: model.state_outputs && { sequence_id: 1, sequence_start: true },
    inputs: inputs.map(({ name, dtype, shape }) => {
      const one = dtype === "string" ? "a" : dtype === "bool" || 1;
      return { name, datatype: datatypeOf(dtype), shape, data: few ? Array(product(shape)).fill(one) : one };
    }),
  }, 80);
  const path = `v2/models/${model.name}/infer`;
  return few ? curl("POST", path, body) : `jq -nc ${quote(`${body} | .inputs[] |= (.data = [range(reduce .shape[] as $n (1; . * $n)) as $_ | .data])`)} |\n${curl("GET", path)} -d @-`;
}
