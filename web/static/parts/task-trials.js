// Ways to try a model, as its task suggests.
import { withQuery } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, json } from "../lib/format.js";
import { chatTrial } from "./chat.js";
import { notice } from "./notice.js";
import { preview } from "./preview.js";
import { tensorTrial } from "./tensor-trial.js";
import { trial } from "./trial.js";
import { field, textArea } from "./widgets.js";

/** @typedef {Schema<"ModelInfo">} Model */

const labelsShown = 5;
const recordsShown = 100;
const passages = "Cats purr when they are content.\nA dog barks at the postman.\nInterest rates rose in May.";

/**
 * The panels that fit a model, by their titles.
 * @param {Model} model
 * @param {AbortSignal} signal
 * @param {(shapes: string) => void} onSizes
 * @returns {Record<string, () => Child>}
 */
export function trialsOf(model, signal, onSizes) {
  const { name, task, inputs = [], table_columns } = model;
  // Any vector or matrix passes for a table, so one comes first only where the model names several columns.
  const columns = inputs.every((port) => port.optional || port.shape?.[0] === -1) ? table_columns?.length : undefined;
  /** @type {[title: string, fits: unknown, make: () => Child][]} */
  const all = [
    ["Compare sentences", task?.name === "embed" && task.text, () => compare(name, signal)],
    ["Rank passages", task?.name === "rerank", () => rank(name, signal)],
    ["Classify a text", task?.name === "classify" && task.text, () => classify(name, signal)],
    ["Image", task?.images, () => image(model, signal)],
    [task?.chat ? "Chat" : "Continue a text", task?.name === "generate" && task.text, () => chatTrial(model, signal)],
    ["Table", columns !== undefined && columns > 1, () => table(model, signal)],
    ["Tensors", !task || inputs.some((port) => !port.optional), () => tensorTrial(model, signal, onSizes)],
    ["Table", columns !== undefined && columns <= 1, () => table(model, signal)],
  ];
  return Object.fromEntries(all.filter(([, fits]) => fits).map(([title, , make]) => [title, make]));
}

/** @param {HTMLTextAreaElement} area */
const linesOf = (area) => area.value.split("\n").filter((line) => line.trim());

/** Texts with their scores, best first. @param {{label: string, score: number}[]} items */
function ranking(items) {
  return h("ol", "ranking", items.toSorted((a, b) => b.score - a.score).map(({ label, score }) =>
    h("li", "", h("span", "", label), h("span", "track", h("i", { "--share": Math.max(score, 0) })), h("b", "", score.toFixed(3)))));
}

/** @param {string} model @param {AbortSignal} signal */
function compare(model, signal) {
  const source = h("input", { value: "The kitten sounds happy.", required: true });
  const others = textArea(passages);
  return trial({
    fields: [field("A sentence", source), field("Others, one to a line", others)],
    verb: "Compare",
    call: () => ({ path: "similarity", body: json({ model, inputs: { source_sentence: source.value, sentences: linesOf(others) } }, 80) }),
    async show(response, into, body) {
      const { sentences } = JSON.parse(String(body)).inputs;
      /** @type {number[]} */
      const cosines = await response.json();
      fill(into, ranking(cosines.map((score, i) => ({ label: sentences[i], score }))));
    },
    signal,
  });
}

/** @param {string} model @param {AbortSignal} signal */
function rank(model, signal) {
  const query = h("input", { value: "Why does my cat purr?", required: true });
  const texts = textArea(passages);
  return trial({
    fields: [field("A query", query), field("Passages, one to a line", texts)],
    verb: "Rank",
    call: () => ({ path: "rerank", body: json({ model, query: query.value, texts: linesOf(texts), return_text: true }, 80) }),
    async show(response, into) {
      /** @type {{text: string, score: number}[]} */
      const ranked = await response.json();
      fill(into, ranking(ranked.map(({ text, score }) => ({ label: text, score }))));
    },
    signal,
  });
}

/** @param {string} model @param {AbortSignal} signal */
function classify(model, signal) {
  const text = textArea("I loved every minute of it.");
  return trial({
    fields: field("A text", text),
    verb: "Classify",
    call: () => ({ path: "predict", body: json({ model, inputs: text.value, top_k: labelsShown }, 80) }),
    show: async (response, into) => fill(into, ranking(await response.json())),
    signal,
  });
}

/** @param {Model} model @param {AbortSignal} signal */
function image({ name: model, task }, signal) {
  const embeds = task?.name === "embed";
  const picker = h("input", { type: "file", accept: "image/jpeg,image/png,image/webp", required: true, onchange: chosen });
  const thumbnail = h("canvas", { hidden: true, role: "img", "aria-label": "The chosen image" });
  const form = trial({
    fields: h("label", "field takes-files", thumbnail, "Drop a JPEG, PNG or WebP image here, or choose one", picker),
    verb: embeds ? "Embed" : "Classify",
    call: () => ({ path: withQuery(embeds ? "embed" : "predict", { model, top_k: embeds ? "" : labelsShown }), body: picker.files?.[0] ?? new File([], "image.jpg") }),
    async show(response, into) {
      const answer = await response.json();
      fill(into, embeds ? preview({ dtype: "float32", shape: [answer[0].length], values: answer[0].map(Math.fround) }) : ranking(answer));
    },
    signal,
  });

  async function chosen() {
    const file = picker.files?.[0];
    if (!file) return;
    form.requestSubmit();
    // The server says what is wrong with a file that is no image.
    const bitmap = await createImageBitmap(file, { resizeHeight: 240 }).catch(() => null);
    thumbnail.getContext("bitmaprenderer")?.transferFromImageBitmap(bitmap);
    thumbnail.hidden = !bitmap;
  }
  addEventListener("drop", (event) => {
    if (!form.isConnected || !event.dataTransfer?.files.length) return;
    picker.files = event.dataTransfer.files;
    chosen();
  }, { signal });
  return form;
}

/** @param {Model} model @param {AbortSignal} signal */
function table({ name: model, table_columns: named = [], inputs = [] }, signal) {
  const columns = named.length > 0 ? named : Array.from({ length: inputs[0].shape?.[1] ?? 1 }, (_, i) => `x${i + 1}`);
  const example = (/** @type {string} */ column) => (inputs.find((port) => port.name === column)?.dtype === "string" ? "a" : "1");
  const cell = (/** @type {string} */ text) => (/[",;|\t\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const text = textArea(`${columns.map(cell)}\n${columns.map(example)}\n`, "mono");
  return trial({
    fields: field("A table with a header, as CSV or pasted from a spreadsheet", text),
    verb: "Predict",
    call: () => ({ path: withQuery("predict", { model }), body: text.value }),
    async show(response, into) {
      const warning = response.headers.get("X-Warning");
      fill(into, warning && notice("warning", h("p", "", warning)), recordTable(await response.json()));
    },
    signal,
  });
}

/** A field that is an object or a list gets a column for each member. @param {Record<string, unknown>[]} records */
function recordTable(records) {
  const rows = records.slice(0, recordsShown).map((record) =>
    Object.entries(record).flatMap(([key, value]) => (value && typeof value === "object" ? Object.entries(value).map(([member, each]) => [`${key}: ${member}`, each]) : [[key, value]])));
  return h("figure", "",
    h("div", { class: "values", tabindex: 0, role: "group", "aria-label": "Predictions" }, h("table", "",
      h("thead", "", h("tr", "", rows[0]?.map(([title]) => h("th", "", title)))),
      h("tbody", "", rows.map((row) => h("tr", "", row.map(([, value]) => h("td", "", String(value)))))))),
    records.length > rows.length && h("figcaption", "muted small", `The first ${rows.length} of ${count(records.length, "row")}.`));
}
