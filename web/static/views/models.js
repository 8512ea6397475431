// The models: their state and traffic, uploads, and one model's inputs, outputs and plan.
import { get, request, withQuery } from "../lib/api.js";
import { curl } from "../lib/curl.js";
import { fill, h, onSubmit, update } from "../lib/dom.js";
import { bytes, count, duration, round, sentence, shape } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { readTraffic, trafficOf } from "../lib/traffic.js";
import { browser } from "../parts/browser.js";
import { barChart, liveChart } from "../parts/chart.js";
import { codeBlock, prose } from "../parts/code.js";
import { confirmed, empty, notice, pollErrors, problem } from "../parts/notice.js";
import { planTargets } from "../parts/plan-lanes.js";
import { planView } from "../parts/plan.js";
import { uploader } from "../parts/uploads.js";
import { actionButton, facts, heading, pill, select } from "../parts/widgets.js";

/** @typedef {Schema<"ModelInfo">} Model */

const uploads = uploader({
  kind: "model",
  parameters: "precision=fp16",
  exists: async (name) => (await get("v1/models")).models.some((model) => model.name === name && model.state === "READY"),
});

/** @param {Model} model */
const statePill = ({ state }) => pill(state.toLowerCase(), /** @type {const} */ ({ READY: "good", LOADING: "info", UNAVAILABLE: "warning" })[state]);

/**
 * A column of what was measured. Models without the figure come last.
 * @param {string} title
 * @param {(traffic: import("../lib/traffic.js").Traffic) => number | undefined} of
 * @param {(value: number) => string} format
 * @returns {import("../parts/browser.js").Column<Model>}
 */
function measured(title, of, format, className = "") {
  const cell = (/** @type {number | undefined} */ value) => (value === undefined ? h("span", "muted", "–") : format(value));
  return { title, class: `figure ${className}`, order: ({ name }) => of(trafficOf(name)) ?? -1, cell: ({ name }) => cell(of(trafficOf(name))) };
}

/** @type {View} */
export default function modelsView(root, signal) {
  const subtitle = h("span", "", "\u00a0");
  const errors = pollErrors();
  const list = browser({
    view: "models",
    signal,
    columns: [
      { title: "State", order: (/** @type {Model} */ model) => model.state, cell: statePill },
      measured("Requests/s", ({ history }) => history.at(-1)?.rate, round),
      measured("Latency", ({ history }) => history.findLast((sample) => sample.micros)?.micros, duration, "minor"),
      measured("Memory", ({ memory }) => [...memory.values()].reduce((sum, size) => sum + size, 0) || undefined, bytes, "minor"),
    ],
    whenEmpty: () => empty("models", "No models yet",
      h("p", "muted", prose("Drop an ONNX file or a saved graph on this page, start the server with `--models DIR`, or send one:")),
      codeBlock(`${curl("GET", "v1/models/mine")} -T model.onnx`)),
    details: (model, closed) => details(model.name, closed, () => reload()),
  });
  root.append(heading("Models", subtitle, uploads.button()), errors.element, uploads.list, list.element);

  const reload = poll(signal, async () => {
    const [{ models }] = await Promise.all([get("v1/models"), readTraffic()]);
    list.show(models);
    update(subtitle, count(models.length, "model"), models.length > 0 && `, ${models.filter((model) => model.state === "READY").length} ready`);
  }, errors.report);
  uploads.attach(root, signal, (name) => reload().then(() => signal.aborted || location.replace(`#/models/${name}`)));
  return list.choose;
}

/** @param {string} name @param {AbortSignal} signal @param {() => Promise<void>} reload */
function details(name, signal, reload) {
  const about = h("div", "stack");
  const ports = h("div", "section");
  const batches = h("div", "section");
  const errors = h("div", "slot");
  const rate = liveChart({ label: "Requests per second", tone: "accent", format: round, signal });
  const latency = liveChart({ label: "Mean latency", tone: "teal", format: duration, signal });
  const served = h("div", "stack", ports, h("div", "section", h("div", "charts", rate.element, latency.element)), batches, planSection(name));
  const attempt = h("a", { class: "button", href: `#/playground/${name}` }, "Try it in the playground");
  const load = actionButton("Load", errors, () => request(`v2/repository/models/${name}/load`, { method: "POST" }).finally(reload));
  const unload = actionButton("Unload", errors, async () => {
    if (!(await confirmed(`Unload “${name}”?`, "New requests for it will fail. An uploaded model is forgotten; a repository's files stay.", "Unload"))) return;
    await request(`v1/models/${name}`, { method: "DELETE" });
    location.hash = "#/models";
    await reload();
  }, "danger");

  return {
    element: h("div", "stack", about, h("div", "row spread", attempt, load, unload), errors, served),
    /** @param {Model} model */
    refresh(model) {
      const { answered, failed, memory, history, batches: sizes } = trafficOf(name);
      const ready = model.state === "READY";
      served.hidden = attempt.hidden = unload.hidden = !ready;
      load.hidden = model.state !== "UNAVAILABLE";
      update(about, model.reason && notice("warning", h("p", "", sentence(model.reason))), facts({
        State: statePill(model),
        Versions: model.versions.join(", "),
        Files: model.bytes !== undefined && bytes(model.bytes),
        Memory: [...memory].map(([device, size]) => `${bytes(size)} on ${device}`).join(", "),
        Device: model.device,
        Precision: model.precision,
        Kept: model.persisted && "on disk",
        Requests: ready && [round(answered + failed), failed > 0 && h("span", "critical toned", ` (${round(failed)} failed)`)],
      }));
      update(ports, portTable(model));
      rate.show(history.map((sample) => [sample.seconds, sample.rate]), {});
      latency.show(history.map((sample) => [sample.seconds, sample.micros]), {});
      update(batches, h("h3", "", "Batch sizes"), batchChart(sizes), model.batching?.reason && h("p", "muted small", `Requests run one by one: ${model.batching.reason}`));
    },
  };
}

/** @param {Model} model */
function portTable({ inputs = [], outputs = [] }) {
  const rows = (/** @type {string} */ title, /** @type {Schema<"ModelPort">[]} */ ports) => ports.map((port, i) => h("tr", "",
    h("th", { scope: "row" }, i === 0 && title),
    h("td", "mono", port.name, port.optional && h("span", "muted", " (optional)")),
    h("td", "mono muted", port.dtype),
    h("td", "", port.shape ? shape(port.shape.map((size, axis) => (size < 0 ? port.symbols?.[axis] || "any" : size))) : "any shape")));
  return h("table", "ports", h("tbody", "", rows("Inputs", inputs), rows("Outputs", outputs)));
}

/** Sizes are grouped up to each power of two. @param {Map<number, number>} sizes */
function batchChart(sizes) {
  if (sizes.size === 0) return h("p", "muted small", "Its /v2 route has had no request. Steps of runs are not counted here.");
  const groupOf = (/** @type {number} */ size) => Math.ceil(Math.log2(Math.max(size, 1)));
  const groups = new Array(Math.max(groupOf(Math.max(...sizes.keys())) + 1, 6)).fill(0);
  let [runs, rows] = [0, 0];
  for (const [size, times] of sizes) {
    groups[groupOf(size)] += times;
    runs += times;
    rows += size * times;
  }
  const labels = groups.map((_, i) => (i < 2 ? String(i + 1) : `${2 ** (i - 1) + 1}–${2 ** i}`));
  return barChart(groups.map((value, i) => ({ value, text: `Batches of ${labels[i]}: ${count(value, "run")}` })), labels, `${count(runs, "run")}, with a mean size of ${round(rows / runs)}.`);
}

/** Planning a large model takes time, so it waits to be asked for. @param {string} name */
function planSection(name) {
  const shapes = h("input", { placeholder: "Sizes, as x:1,128", "aria-label": "Sizes of the inputs", autocapitalize: "off" });
  const target = select("Plan", planTargets);
  const drawing = h("div", "slot");
  const form = h("form", "row", shapes, target, h("button", "", "Show"));
  onSubmit(form, async () => {
    fill(drawing, h("p", "muted", "Planning…"));
    const query = withQuery("", { format: "json", arch: target.value }) + shapes.value.split(/\s+/).filter(Boolean).map((each) => `&shape=${encodeURIComponent(each)}`).join("");
    fill(drawing, await request(`v1/models/${name}/plan${query}`).then((response) => response.json()).then(planView, problem));
  });
  return h("div", "section", h("h3", "", "Plan"), form, drawing);
}
