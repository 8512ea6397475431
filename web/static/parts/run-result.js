// What a run answers: where it ran and why, and the tensors that it fetched and stored.
import { h } from "../lib/dom.js";
import { bytes, duration, sentence, shape } from "../lib/format.js";
import { decodeBase64 } from "../lib/values.js";
import { preview } from "./preview.js";
import { facts, pill } from "./widgets.js";

const mostOutputsOpen = 4;
const fewValues = 32;

/** @param {Schema<"Backend">} backend @param {Headers} [headers] */
export function decision({ requested, executed, reason, reason_code }, headers = new Headers()) {
  const timings = [...(headers.get("Server-Timing") ?? "").matchAll(/(\w)(\w+);dur=([\d.]+)/g)]
    .map(([, first, rest, millis]) => [first.toUpperCase() + rest, duration(1000 * Number(millis))]);
  const [up, down] = (headers.get("X-Transfer-Bytes")?.match(/(?<==)\d+/g) ?? []).map(Number);
  return h("div", "decision",
    h("div", "row",
      h("h2", "", executed === "none" ? "Not run" : `Ran on ${executed}`),
      pill(`asked for ${requested}`),
      reason_code && pill(reason_code, reason_code === "cpu_faster" ? "info" : "warning")),
    reason && executed !== "none" && h("p", "muted", sentence(reason)),
    timings.length > 0 && facts({
      ...Object.fromEntries(timings),
      "Plan cache": headers.get("X-Plan-Cache"),
      Precision: headers.get("X-Precision"),
      Moved: up + down > 0 && `${bytes(up)} in, ${bytes(down)} out`,
    }));
}

/** @param {Schema<"RunResult">} result Its outputs are in base64. */
export function tensorsOf({ outputs, stored }) {
  const describe = (/** @type {Pick<Schema<"Tensor">, "dtype" | "shape">} */ tensor) => ` ${tensor.dtype}, ${shape(tensor.shape)}`;
  return [
    outputs.map((tensor, i) => {
      const draw = () => box.children.length === 1 && box.append(preview({ ...tensor, values: decodeBase64(tensor.dtype, tensor.base64 ?? "") }, { few: fewValues }));
      const box = h("details", { class: "output", open: i < mostOutputsOpen, ontoggle: draw }, h("summary", "", h("b", "mono", tensor.name), h("span", "muted", describe(tensor))));
      if (box.open) draw();
      return box;
    }),
    stored.map((tensor) => h("p", "output", "Stored ", h("a", { class: "mono", href: `#/tensors/${tensor.name}` }, tensor.name), h("span", "muted", `${describe(tensor)}, on ${tensor.device}`))),
  ];
}
