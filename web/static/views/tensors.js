// The shared tensors: the list, uploads, and one tensor's values.
import { get, request, withQuery } from "../lib/api.js";
import { curl } from "../lib/curl.js";
import { fill, h, update } from "../lib/dom.js";
import { download, firstBytes } from "../lib/download.js";
import { bytes, count, shape, time, toName } from "../lib/format.js";
import { apiKey } from "../lib/key.js";
import { poll } from "../lib/poll.js";
import { decode, dtypes, previewBytes, previewValues, product, safetensorsEntries } from "../lib/values.js";
import { browser } from "../parts/browser.js";
import { codeBlock } from "../parts/code.js";
import { confirmed, empty, notice, pollErrors, problem } from "../parts/notice.js";
import { preview } from "../parts/preview.js";
import { uploader } from "../parts/uploads.js";
import { actionButton, facts, heading, memoryMeter, needs, option, pill, select } from "../parts/widgets.js";

/** @typedef {Schema<"TensorInfo">} Tensor */

const mostListed = 10_000;
/** A long list is read less often: each tensor in it adds this many milliseconds to the wait. */
const waitPerTensor = 1;

const uploads = uploader({
  kind: "tensor",
  role: "use",
  options: (file, name) => [
    keyChoice(file, name),
    option("dtype", "Type", { "": "As in the file", ...Object.fromEntries(dtypes.map((dtype) => [dtype, dtype])) }),
    option("ttl", "Expires", { "": "Never", "10m": "In 10 minutes", "1h": "In an hour", "24h": "In a day" }),
    option("persist", "Keep on disk"),
  ],
  parameters: "header=true&columns=2-4",
  exists: async (name) => (await find(name)) !== undefined,
});

/** For a safetensors file of several tensors, a list to pick from. The server explains a file that cannot be read. @param {File} file @param {HTMLInputElement} name */
function keyChoice(file, name) {
  const place = h("div", "slot field");
  safetensorsEntries(file).then((entries) => {
    if (entries.length < 2) return;
    const list = option("key", "Tensor", Object.fromEntries(entries.map(([key, entry]) => [key, `${key}: ${entry.dtype}, ${shape(entry.shape)}`])));
    const follow = () => (name.value = toName(list.querySelector("select")?.value ?? ""));
    list.addEventListener("change", follow);
    follow();
    place.replaceWith(list);
  }, () => {});
  return place;
}

/** Listing, unlike asking by name, puts no 404 on the console. @param {string} name */
const find = async (name) => (await get("v1/tensors", { prefix: name, limit: 1 })).tensors.find((tensor) => tensor.name === name);

/** @type {View} */
export default function tensorsView(root, signal) {
  const subtitle = h("span", "", "\u00a0");
  const errors = pollErrors();
  const meters = h("section", "card meters slot");
  const cutShort = h("div", "slot");
  let tooMany = false;
  let nextListing = 0;
  let chosen = "";

  const list = browser({
    view: "tensors",
    signal,
    columns: [
      { title: "Type", class: "mono", order: (/** @type {Tensor} */ t) => t.dtype, cell: (t) => t.dtype },
      { title: "Shape", class: "clipped", order: (t) => product(t.shape), cell: (t) => shape(t.shape) },
      { title: "Device", class: "minor", order: (t) => t.device, cell: (t) => pill(t.device, t.device === "disk" ? "warning" : t.device === "cpu" ? "" : "good") },
      { title: "Kept", class: "minor muted", order: lifetime, cell: lifetime },
      { title: "Size", class: "figure", order: (t) => t.bytes, cell: (t) => bytes(t.bytes) },
    ],
    whenEmpty: () => empty("tensors", "No tensors yet",
      h("p", "muted", "Drop an npy, safetensors, CSV or JSON file on this page, or send one:"),
      codeBlock(curl("PUT", "v1/tensors/a", "[[1, 2], [3, 4]]"))),
    details: (tensor, closed) => details(tensor.name, closed, relist),
    onFilter: () => tooMany && relist(),
  });
  root.append(heading("Tensors", subtitle, uploads.button()), errors.element, uploads.list, meters, cutShort, list.element);

  const reload = poll(signal, async () => {
    const { devices } = await get("v1/devices");
    update(meters, devices.filter(({ memory }) => memory.limit_bytes).map(({ id, memory }) => memoryMeter(`Memory on ${id}`, memory)));
    if (performance.now() < nextListing) return;
    const prefix = tooMany ? list.filter.value.trim() : "";
    const { tensors, next } = await get("v1/tensors", { limit: mostListed, prefix });
    nextListing = performance.now() + tensors.length * waitPerTensor;
    if (!prefix) tooMany = next !== undefined;
    const beyond = tooMany && chosen && !tensors.some(({ name }) => name === chosen) && (await find(chosen));
    list.show(tensors, beyond || undefined);
    const size = tensors.reduce((sum, tensor) => sum + tensor.bytes, 0);
    update(subtitle, next && "The first ", `${count(tensors.length, "tensor")}, ${bytes(size)}`);
    update(cutShort, tooMany && notice("info", h("p", "", `There are more than ${count(mostListed, "tensor")}. Type the start of a name to find any of them.`)));
  }, errors.report);

  function relist() {
    nextListing = 0;
    return reload();
  }
  uploads.attach(root, signal, (name) => relist().then(() => signal.aborted || location.replace(`#/tensors/${name}`)));
  return async (name) => {
    chosen = name;
    if (name && !list.has(name)) await relist();
    if (name === chosen) list.choose(name);
  };
}

/** @param {Tensor} tensor */
function lifetime({ persisted, expires_at }) {
  return [persisted ? "on disk" : "in memory", expires_at && `until ${time(expires_at)}`].filter(Boolean).join(" ");
}

/** @param {string} name @param {AbortSignal} signal @param {() => Promise<void>} relist */
function details(name, signal, relist) {
  const path = `v1/tensors/${name}`;
  const about = h("div");
  const version = h("p", "muted small");
  const values = h("div", "", h("p", "muted", "Reading the values…"));
  const errors = h("div", "slot");
  const format = select("Format", { npy: "npy", safetensors: "safetensors", csv: "CSV", json: "JSON", raw: "raw bytes" });
  const save = needs("use", actionButton("Download", errors, () => download(`${path}/data?format=${format.value}`, `${name}.${format.value}`)));
  const remove = needs("use", actionButton("Delete", errors, async () => {
    if (!(await confirmed(`Delete “${name}”?`, "This cannot be undone. Runs that name it will fail.", "Delete"))) return;
    await request(path, { method: "DELETE" });
    location.hash = "#/tensors";
    await relist();
  }, "danger"));
  const tab = { chosen: 0 };
  let shownVersion = 0;
  let reading = false;

  /** @param {Tensor} tensor */
  async function showValues(tensor) {
    shownVersion = tensor.version;
    reading = true;
    fill(values, await readSample(tensor, signal).then((sample) => preview(sample, { tab }), problem));
    reading = false;
  }

  return {
    element: h("div", "stack", about, values, h("div", "section", h("div", "row spread", h("div", "row", format, save), remove), errors, version)),
    /** @param {Tensor} tensor */
    refresh(tensor) {
      update(about, facts({ Type: tensor.dtype, Shape: shape(tensor.shape), Size: bytes(tensor.bytes), Device: tensor.device, Kept: lifetime(tensor) }));
      update(version, `Version ${tensor.version}`);
      if (!apiKey.allows("use")) update(values, h("p", "muted", "Its values need a key with the role use."));
      else if (shownVersion !== tensor.version && !reading) showValues(tensor);
    },
  };
}

/** @param {Tensor} tensor @param {AbortSignal} signal */
async function readSample({ name, shape: listed }, signal) {
  const rows = Math.ceil(previewValues / product(listed.slice(1)));
  const sliced = rows < listed[0];
  const response = await request(withQuery(`v1/tensors/${name}/data`, { format: "raw", rows: sliced ? `0:${rows}` : "" }), { signal });
  // The tensor may have been replaced since it was listed, so the answer says how to read its bytes.
  const dtype = /** @type {Schema<"DType">} */ (response.headers.get("X-Tensor-Dtype"));
  const sizes = (response.headers.get("X-Tensor-Shape") ?? "").split(",").filter(Boolean).map(Number);
  if (sliced && sizes[0] === rows) sizes[0] = listed[0];
  return { dtype, shape: sizes, values: decode(dtype, await firstBytes(response, previewBytes(dtype))) };
}
