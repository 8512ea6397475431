// Sizes to try a model of tensors at, and its requests at those sizes.
import { withQuery } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { findSizes, inferCommand, sizedInputs } from "../lib/sizes.js";
import { codeBlock } from "./code.js";
import { problem } from "./notice.js";
import { field } from "./widgets.js";

/** @param {Schema<"ModelInfo">} model @param {AbortSignal} signal @param {(shapes: string) => void} onSizes Gets them as a plan takes them. */
export function tensorTrial(model, signal, onSizes) {
  const element = h("div", "stack trial", h("p", "muted", "Looking for sizes that it takes…"));
  const command = h("div");
  const attempt = h("a", "button", "Try it in the playground");

  /** @param {import("../lib/sizes.js").Sizes} sizes */
  function show(sizes) {
    fill(command, codeBlock(inferCommand(model, sizes)));
    attempt.href = withQuery(`#/playground/${model.name}`, sizes);
    if (Object.keys(sizes).length > 0) onSizes(sizedInputs(model, sizes).map(({ name, shape }) => `${name}:${shape}`).join(" "));
  }

  findSizes(model, signal).then((sizes) => {
    const fields = Object.entries(sizes).map(([key, value]) => {
      const input = h("input", { type: "number", min: 0, value });
      input.addEventListener("input", () => input.checkValidity() && show(Object.assign(sizes, { [key]: Number(input.value) })));
      return field(key, input);
    });
    fill(element, h("div", "row fields sizes", fields), h("p", "muted", "A request with ones as its values:"), command, h("div", "row", attempt));
    show(sizes);
  }, (error) => fill(element, problem(error)));
  return element;
}
