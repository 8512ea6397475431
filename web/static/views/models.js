// The models, and ways to add one.
import { get, request } from "../lib/api.js";
import { curl } from "../lib/curl.js";
import { h, update } from "../lib/dom.js";
import { bytes, count, duration, round, toName } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { readTraffic, trafficOf } from "../lib/traffic.js";
import { browser } from "../parts/browser.js";
import { codeBlock, prose } from "../parts/code.js";
import { batchingOf, modelDetails, residence, statePill } from "../parts/model-details.js";
import { empty, pollErrors } from "../parts/notice.js";
import { uploader } from "../parts/uploads.js";
import { field, heading, needs, option, pill, precisions } from "../parts/widgets.js";

/** @typedef {Schema<"ModelInfo">} Model */

const progressInterval = 500;

const options = () => [option("precision", "Precision", precisions), option("pin", "Never evict")];

const uploads = uploader({
  kind: "model",
  role: "admin",
  options,
  parameters: "version=2&device=cpu",
  exists: async (name) => (await get("v1/models")).models.some((model) => model.name === name),
});

function addFromHub() {
  const id = h("input", { class: "hub", required: true, placeholder: "sentence-transformers/all-MiniLM-L6-v2", autocapitalize: "off", spellcheck: "false" });
  // People paste the address of a model's page as often as its id.
  const hub = () => id.value.trim().replace(/^https:\/\/huggingface\.co\/([^/]+\/[^/?#]+).*/, "$1");
  const repository = () => hub().replace(/@.*/, "");
  uploads.add({
    title: "From the Hugging Face Hub",
    verb: "Add",
    fields(name) {
      id.addEventListener("input", () => (name.value = toName(repository().replace(/.*\//, ""))));
      return [field("Its id on the Hub", id), field("Name", name), options()];
    },
    async send(path, { signal, onProgress }) {
      const ended = new AbortController();
      // The request below reports any failure.
      poll(ended.signal, async () => {
        const download = (await get("v1/models")).downloads?.find((each) => each.hub === repository());
        if (download?.total_bytes && !ended.signal.aborted) onProgress(download.bytes, download.total_bytes);
      }, () => {}, progressInterval);
      await request(path, { method: "PUT", body: JSON.stringify({ hub: hub() }), signal }).finally(() => ended.abort());
    },
  });
}

const nothing = () => h("span", "muted", "–");

/**
 * A column of what was measured. Models without the figure come last.
 * @param {string} title
 * @param {(traffic: import("../lib/traffic.js").Traffic) => number | undefined} of
 * @param {(value: number) => string} format
 * @returns {import("../parts/browser.js").Column<Model>}
 */
function measured(title, of, format, className = "") {
  const cell = (/** @type {number | undefined} */ value) => (value === undefined ? nothing() : format(value));
  return { title, class: `figure ${className}`, order: ({ name }) => of(trafficOf(name)) ?? -1, cell: ({ name }) => cell(of(trafficOf(name))) };
}

/** @param {Model} model */
function residentCell(model) {
  const places = residence(model).map(({ device, size }) => [pill(`${device}, ${bytes(size)}`, device === "cpu" ? "" : "good"), " "]);
  return places.length > 0 ? places : nothing();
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
      { title: "Resident", class: "minor", order: (model) => residence(model).reduce((sum, { size }) => sum + size, 0), cell: residentCell },
      { title: "Batching", class: "minor", order: (model) => batchingOf(model)?.mode ?? "", cell: (model) => batchingOf(model)?.mode ?? nothing() },
      measured("Requests/s", ({ history }) => history.at(-1)?.rate, round),
      measured("Latency", ({ lastMicros }) => lastMicros, duration, "minor"),
    ],
    whenEmpty: () => empty("models", "No models yet",
      h("p", "muted", prose("Add one from the Hub, drop an ONNX file or a saved graph on this page, start the server with `--models DIR`, or send one:")),
      codeBlock(`${curl("GET", "v1/models/mine")} -T model.onnx`)),
    details: (model, closed) => modelDetails(model.name, closed, () => reload()),
  });
  const fromHub = needs("admin", h("button", { onclick: addFromHub }, "Add from the Hub"));
  root.append(heading("Models", subtitle, fromHub, uploads.button()), errors.element, uploads.list, list.element);

  const reload = poll(signal, async () => {
    const [{ models }] = await Promise.all([get("v1/models"), readTraffic()]);
    list.show(models);
    update(subtitle, count(models.length, "model"), models.length > 0 && `, ${models.filter((model) => model.state === "READY").length} ready`);
  }, errors.report);
  uploads.attach(root, signal, (name) => reload().then(() => signal.aborted || location.replace(`#/models/${name}`)));
  return list.choose;
}
