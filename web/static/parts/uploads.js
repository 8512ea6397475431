// Files on their way to the server: chosen or dropped, sent one after another, each with its progress.
import { upload } from "../lib/api.js";
import { fill, h, onSubmit } from "../lib/dom.js";
import { bytes, toName } from "../lib/format.js";
import { icon } from "./icons.js";
import { notice, problem } from "./notice.js";

/**
 * @typedef {object} Target
 * @property {"tensor" | "model"} kind
 * @property {string} parameters An example of those that its route takes.
 * @property {(name: string) => Promise<boolean>} exists
 */

const successShown = 4000;

/** An upload and its row outlive the view that began it. @param {Target} target */
export function uploader(target) {
  const list = h("div", { class: "uploads slot", "aria-live": "polite" });
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: picked });
  let queue = Promise.resolve();
  let onStored = (/** @type {string} */ name) => void name;

  function picked() {
    add([...(picker.files ?? [])]);
    picker.value = "";
  }

  /** @param {File[]} files */
  function add(files) {
    for (const file of files) list.append(uploadRow(file, target, (work) => (queue = queue.then(work)), (name) => onStored(name)));
  }

  return {
    list,
    button: () => h("button", { class: "primary", onclick: () => picker.click() }, icon("upload"), `Upload a ${target.kind}`),
    /**
     * Takes files that are dropped anywhere on the page, for as long as the view lasts.
     * @param {HTMLElement} root
     * @param {AbortSignal} signal
     * @param {(name: string) => void} stored
     */
    attach(root, signal, stored) {
      onStored = (name) => void (signal.aborted || stored(name));
      const cover = h("div", { class: "drop-cover", hidden: true }, h("p", "", icon("upload"), `Drop to upload as a ${target.kind}`));
      root.append(picker, cover);
      addEventListener("dragenter", (event) => (cover.hidden = !event.dataTransfer?.types.includes("Files")), { signal });
      cover.addEventListener("dragleave", () => (cover.hidden = true));
      addEventListener("drop", (event) => {
        cover.hidden = true;
        add([...(event.dataTransfer?.files ?? [])]);
      }, { signal });
    },
  };
}

/**
 * @param {File} file
 * @param {Target} target
 * @param {(work: () => Promise<void>) => void} enqueue
 * @param {(name: string) => void} onStored
 */
function uploadRow(file, target, enqueue, onStored) {
  const controller = new AbortController();
  const status = h("span", "muted");
  const body = h("div", "slot");
  const name = h("input", { value: toName(file.name.replace(/\.[^.]*$/, "")), name: "name", required: true, pattern: "[\\w\\-][\\w.\\-]{0,199}", title: "Letters, digits, _ . and -" });
  const parameters = h("input", { name: "parameters", placeholder: target.parameters, autocapitalize: "off" });
  const row = h("div", "card upload",
    h("div", "row", h("b", "", file.name), status, h("button", { class: "icon-button", "aria-label": `Dismiss ${file.name}`, onclick: dismiss }, icon("close"))),
    body);

  function dismiss() {
    controller.abort();
    row.remove();
  }

  /** @param {HTMLElement} message @param {string} [taken] A name that the user has now been warned of. */
  function offerRetry(message, taken) {
    const submit = h("button", "", taken ? "Replace" : "Try again");
    const form = h("form", { class: "row fields", oninput: () => fill(submit, name.value === taken ? "Replace" : "Try again") },
      h("label", "field", "Name", name), h("label", "field", "Query parameters", parameters), submit);
    onSubmit(form, () => start(name.value === taken));
    fill(status, bytes(file.size));
    fill(body, h("div", "stack", message, form));
  }

  /** @param {boolean} replace */
  function start(replace) {
    const bar = h("progress", { max: file.size || 1, value: 0, "aria-label": `Progress of ${file.name}` });
    fill(status, "Waiting");
    fill(body, bar);
    enqueue(() => send(replace, bar).catch((error) => offerRetry(problem(error))));
  }

  /** @param {boolean} replace @param {HTMLProgressElement} bar */
  async function send(replace, bar) {
    if (!replace && (await target.exists(name.value))) {
      return offerRetry(notice("warning", h("p", "", `There is a ${target.kind} named “${name.value}” already. Replace it, or choose another name.`)), name.value);
    }
    await upload(`v1/${target.kind}s/${encodeURIComponent(name.value)}?${new URLSearchParams(parameters.value.trim())}`, file, {
      headers: replace || target.kind === "model" ? {} : { "If-None-Match": "*" },
      signal: controller.signal,
      onProgress(sent) {
        bar.value = sent;
        fill(status, sent < file.size ? `${bytes(sent)} of ${bytes(file.size)}` : "Sent; the server is reading it");
      },
    });
    fill(status, h("span", "good toned", `Stored as “${name.value}”`));
    fill(body);
    setTimeout(dismiss, successShown);
    onStored(name.value);
  }

  start(false);
  return row;
}
