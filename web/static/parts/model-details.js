// One model: where it is, how it is batched, ways to try it, its traffic and its plan.
import { request, withQuery } from "../lib/api.js";
import { fill, h, onSubmit, update } from "../lib/dom.js";
import { bytes, count, duration, round, sentence, shape } from "../lib/format.js";
import { overallMicros, trafficOf } from "../lib/traffic.js";
import { barChart, liveChart } from "./chart.js";
import { confirmed, notice, problem } from "./notice.js";
import { planTargets } from "./plan-lanes.js";
import { planView } from "./plan.js";
import { trialsOf } from "./task-trials.js";
import { actionButton, facts, needs, pill, select, tabs } from "./widgets.js";

/** @typedef {Schema<"ModelInfo">} Model */

/** @param {Model} model */
export const statePill = ({ state }) => pill(state.toLowerCase(), /** @type {const} */ ({ READY: "good", LOADING: "info", UNAVAILABLE: "warning" })[state]);

/** The bytes of weights on each device, over all versions. @param {Model} model */
export function residence({ resident = [] }) {
  return [...Map.groupBy(resident, ({ device }) => device)].map(([device, parts]) => ({ device, size: parts.reduce((sum, part) => sum + part.bytes, 0) }));
}

/** A decoder's own `batching` is about its embeddings. @param {Model} model @returns {Model["batching"]} */
export const batchingOf = ({ task, batching }) => (task?.name === "generate" ? { mode: "continuous", max_rows: 0 } : batching);

/** @param {string} name @param {AbortSignal} signal @param {() => Promise<void>} reload */
export function modelDetails(name, signal, reload) {
  const segment = encodeURIComponent(name);
  const about = h("div", "stack");
  const trials = h("div", "section slot");
  const ports = h("div", "section slot");
  const batches = h("div", "section");
  const plan = h("div", "section");
  const errors = h("div", "slot");
  const rate = liveChart({ label: "Requests per second", tone: "accent", format: round, signal });
  const latency = liveChart({ label: "Mean latency", tone: "teal", format: duration, signal });
  const served = h("div", "stack", trials, h("div", "section", h("div", "charts", rate.element, latency.element)), batches, ports, plan);

  /** @param {string} verb @param {string} consequence */
  const removal = (verb, consequence) => needs("admin", actionButton(verb, errors, async () => {
    if (!(await confirmed(`${verb} “${name}”?`, consequence, verb))) return;
    await request(`v1/models/${segment}`, { method: "DELETE" });
    location.hash = "#/models";
    await reload();
  }, "danger"));
  const remove = removal("Delete", "It is deleted for good, with all its versions. To have it back, you must upload it again.");
  const unload = removal("Unload", "New requests for it will fail. Its files stay, and it can be loaded again.");
  const load = needs("admin", actionButton("Load", errors, () => request(`v2/repository/models/${segment}/load`, { method: "POST" }).finally(reload)));

  /** What the trials and the plan were made for. */
  let shown = "";
  let replaced = new AbortController();

  /** @param {Model} model */
  function renew(model) {
    replaced.abort();
    replaced = new AbortController();
    const planner = planSection(segment);
    const panels = model.state === "READY" ? trialsOf(model, AbortSignal.any([signal, replaced.signal]), planner.setShapes) : {};
    fill(plan, planner.content);
    fill(trials, model.inputs && Object.keys(panels).length > 0 && tabs(panels));
    fill(ports, model.inputs?.length !== 0 && portTable(model));
  }

  return {
    element: h("div", "stack", about, served, h("div", "section", h("div", "row end", load, unload, remove), errors)),
    /** @param {Model} model */
    refresh(model) {
      const traffic = trafficOf(name);
      const { answered, failed, history } = traffic;
      const ready = model.state === "READY";
      const uploaded = model.digests !== undefined;
      served.hidden = !ready;
      remove.hidden = !uploaded;
      unload.hidden = uploaded || !ready;
      load.hidden = model.state !== "UNAVAILABLE";
      const identity = JSON.stringify([ready, model.versions, model.digests, model.hub, model.bytes, model.device, model.precision, model.inputs, model.outputs]);
      if (identity !== shown) renew(model);
      shown = identity;
      update(about, model.reason && notice("warning", h("p", "", sentence(model.reason))), facts({
        State: statePill(model),
        Task: model.task?.name,
        Versions: model.versions.join(", "),
        Files: model.bytes !== undefined && bytes(model.bytes),
        Resident: ready && (residence(model).map(({ device, size }) => `${bytes(size)} on ${device}`).join(", ") || "no weights"),
        Pinned: model.pin && "never evicted",
        Device: model.device,
        "Precision on a GPU": model.precision,
        Kept: model.persisted && "on disk",
        Requests: ready && [round(answered + failed), failed > 0 && h("span", "critical toned", ` (${round(failed)} failed)`)],
        Hub: model.hub?.replace(/(@\w{7})\w*$/, "$1"),
      }));
      const batching = batchingOf(model);
      const overall = overallMicros(traffic);
      rate.show(history.map((sample) => [sample.seconds, sample.rate]), {});
      latency.show(history.map((sample) => [sample.seconds, sample.micros]), { last: traffic.lastMicros, note: overall === undefined ? "" : `overall ${duration(overall)}` });
      update(batches, h("h3", "", "Batching"), batching && batchingText(batching), batching?.mode !== "continuous" && batchChart(traffic.batches));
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
  return h("div", { class: "ports", tabindex: 0, role: "group", "aria-label": "Inputs and outputs" }, h("table", "", h("tbody", "", rows("Inputs", inputs), rows("Outputs", outputs))));
}

/** @param {Schema<"Batching">} batching */
function batchingText({ mode = "none", max_rows, max_tokens = 0, reason }) {
  const meaning = {
    packed: `Requests of any length share a run, with no padding, up to ${count(max_tokens, "token")}.`,
    padded: `Requests of any length share a run, padded to a few lengths, up to ${count(max_tokens, "token")}.`,
    rows: `Requests of equal shapes share a run, up to ${count(max_rows, "row")}.`,
    continuous: "Requests join and leave at any token.",
    none: "Requests run one by one.",
  }[mode];
  return h("p", "", pill(mode, mode === "none" ? "" : "good"), " ", meaning, " ", reason && h("span", "muted", sentence(reason)));
}

/** Sizes are grouped up to each power of two. @param {Map<number, number>} sizes */
function batchChart(sizes) {
  if (sizes.size === 0) return undefined;
  const groupOf = (/** @type {number} */ size) => Math.ceil(Math.log2(Math.max(size, 1)));
  const groups = new Array(Math.max(groupOf(Math.max(...sizes.keys())) + 1, 6)).fill(0);
  let [runs, rows] = [0, 0];
  for (const [size, times] of sizes) {
    groups[groupOf(size)] += times;
    runs += times;
    rows += size * times;
  }
  const labels = groups.map((_, i) => (i < 2 ? String(i + 1) : `≤ ${2 ** i}`));
  return barChart(groups.map((value, i) => ({ value, text: `Batches of ${i < 2 ? i + 1 : `${2 ** (i - 1) + 1} to ${2 ** i}`}: ${count(value, "run")}` })), labels,
    `${count(runs, "run")}, with a mean size of ${round(rows / runs)}.`);
}

/** Planning a large model takes time, so it waits to be asked for. @param {string} segment The model's name in a path. */
function planSection(segment) {
  const shapes = h("input", { placeholder: "Sizes, as x:1,128", "aria-label": "Sizes of the inputs", autocapitalize: "off" });
  const target = select("Plan", planTargets);
  const drawing = h("div", "slot");
  const form = h("form", "row", shapes, target, h("button", "", "Show"));
  onSubmit(form, async () => {
    fill(drawing, h("p", "muted", "Planning…"));
    const query = withQuery("", { format: "json", arch: target.value }) + shapes.value.split(/\s+/).filter(Boolean).map((each) => `&shape=${encodeURIComponent(each)}`).join("");
    fill(drawing, await request(`v1/models/${segment}/plan${query}`).then((response) => response.json()).then(planView, problem));
  });
  return { content: [h("h3", "", "Plan"), form, drawing], setShapes: (/** @type {string} */ text) => void (shapes.value = text) };
}
