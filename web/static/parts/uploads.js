// Files on their way to the server: chosen or dropped, named, and sent one after another, each with its progress.
import { upload, withQuery } from "../lib/api.js";
import { fill, h, onSubmit } from "../lib/dom.js";
import { bytes, toName } from "../lib/format.js";
import { apiKey } from "../lib/key.js";
import { icon } from "./icons.js";
import { notice, problem } from "./notice.js";
import { field, needs } from "./widgets.js";

/**
 * @typedef {object} Target
 * @property {"tensor" | "model"} kind
 * @property {"use" | "admin"} role
 * @property {(file: File, name: HTMLInputElement) => Child} options Fields, each named as its query parameter.
 * @property {string} parameters An example of the other parameters that its route takes.
 * @property {(name: string) => Promise<boolean>} exists
 */

/**
 * @typedef {object} Transfer
 * @property {Record<string, string>} headers
 * @property {AbortSignal} signal
 * @property {(done: number, total: number) => void} onProgress
 * @property {() => void} onSent After it the server stores the thing, whatever the page does.
 */

/**
 * @typedef {object} Source
 * @property {string} title
 * @property {string} verb
 * @property {(name: HTMLInputElement) => Child} fields With the name among them.
 * @property {(path: string, transfer: Transfer) => Promise<unknown>} send
 */

const successShown = 4000;

/** An upload and its row outlive the view that began it. @param {Target} target */
export function uploader(target) {
  const list = h("div", { class: "uploads slot", "aria-live": "polite" });
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: picked });
  let queue = Promise.resolve();
  let onStored = (/** @type {string} */ name) => void name;

  function picked() {
    addFiles(picker.files);
    picker.value = "";
  }

  /** @param {Source} source */
  function add(source) {
    const row = list.appendChild(uploadRow(source, target, (work) => (queue = queue.then(work)), (name) => onStored(name)));
    row.querySelector("input")?.focus();
  }

  /** @param {FileList | null} [files] */
  function addFiles(files) {
    for (const file of files ?? []) {
      add({
        title: `${file.name}, ${bytes(file.size)}`,
        verb: "Upload",
        fields(name) {
          name.value = toName(file.name.replace(/\.[^.]*$/, ""));
          return [field("Name", name), target.options(file, name)];
        },
        send: (path, transfer) => upload(path, file, transfer),
      });
    }
  }

  return {
    list,
    add,
    button: () => needs(target.role, h("button", { class: "primary", onclick: () => picker.click() }, icon("upload"), `Upload a ${target.kind}`)),
    /**
     * Takes files that are dropped anywhere on the page, for as long as the view lasts.
     * @param {HTMLElement} root
     * @param {AbortSignal} signal
     * @param {(name: string) => void} stored
     */
    attach(root, signal, stored) {
      onStored = (name) => void (signal.aborted || stored(name));
      const cover = h("div", { class: "drop-cover", hidden: true }, h("p", "", icon("upload"), `Drop to upload as a ${target.kind}`));
      const takes = (/** @type {DragEvent} */ event) => apiKey.allows(target.role) && event.dataTransfer?.types.includes("Files") && !root.querySelector(".takes-files");
      root.append(picker, cover);
      addEventListener("dragenter", (event) => (cover.hidden = !takes(event)), { signal });
      cover.addEventListener("dragleave", () => (cover.hidden = true));
      addEventListener("drop", (event) => {
        cover.hidden = true;
        if (takes(event)) addFiles(event.dataTransfer?.files);
      }, { signal });
    },
  };
}

/**
 * @param {Source} source
 * @param {Target} target
 * @param {(work: () => Promise<void>) => void} enqueue
 * @param {(name: string) => void} onStored
 */
function uploadRow(source, target, enqueue, onStored) {
  const controller = new AbortController();
  const status = h("span", "muted");
  const message = h("div", "slot");
  const bar = h("progress", { hidden: true, "aria-label": `Progress of ${source.title}` });
  const name = h("input", { class: "name", required: true, pattern: "[\\w\\-][\\w.\\-]{0,199}", title: "Letters, digits, _ . and -" });
  const parameters = h("input", { class: "parameters", placeholder: target.parameters, autocapitalize: "off" });
  const submit = h("button", "primary", source.verb);
  const form = h("form", { class: "row fields", oninput: nameTheButton }, source.fields(name), field("Other parameters", parameters), submit);
  const row = h("div", "card upload",
    h("div", "row", h("b", "", source.title), status, h("button", { class: "icon-button", "aria-label": `Dismiss ${source.title}`, onclick: dismiss }, icon("close"))),
    message, form, bar);
  /** The name that the user has been warned of. */
  let taken = "";
  let sent = false;

  function nameTheButton() {
    fill(submit, taken && name.value === taken ? "Replace" : source.verb);
  }

  function dismiss() {
    if (sent) return fill(message, notice("info", h("p", "", `It is too late to cancel: the server has the whole file. You can delete the ${target.kind} once it is stored.`)));
    controller.abort();
    row.remove();
  }

  /** @param {Child} reason */
  function offerAgain(reason) {
    form.hidden = false;
    bar.hidden = true;
    sent = false;
    fill(status);
    fill(message, reason);
    nameTheButton();
  }

  async function send() {
    const replace = name.value === taken;
    if (!replace && (await target.exists(name.value))) {
      taken = name.value;
      return offerAgain(notice("warning", h("p", "", `There is a ${target.kind} named “${taken}” already. Replace it, or choose another name.`)));
    }
    const query = Object.fromEntries([...new FormData(form), ...new URLSearchParams(parameters.value.trim())].map(([key, value]) => [key, String(value)]));
    await source.send(withQuery(`v1/${target.kind}s/${name.value}`, query), {
      headers: replace || target.kind === "model" ? {} : { "If-None-Match": "*" },
      signal: controller.signal,
      onProgress(done, total) {
        Object.assign(bar, { max: total, value: done });
        fill(status, `${bytes(done)} of ${bytes(total)}`);
      },
      onSent() {
        sent = true;
        fill(status, "Sent; the server is reading it");
      },
    });
    bar.hidden = true;
    sent = false;
    fill(status, h("span", "good toned", `Stored as “${name.value}”`));
    fill(message);
    setTimeout(dismiss, successShown);
    onStored(name.value);
  }

  onSubmit(form, () => {
    form.hidden = true;
    bar.hidden = false;
    bar.removeAttribute("value");
    fill(status, "Waiting");
    fill(message);
    enqueue(() => send().catch((error) => offerAgain(problem(error))));
  });
  return row;
}
