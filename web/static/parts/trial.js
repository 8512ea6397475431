// A form that calls a model, with its answer and its request to copy.
import { request } from "../lib/api.js";
import { curl } from "../lib/curl.js";
import { fill, h, onSubmit } from "../lib/dom.js";
import { codeBlock } from "./code.js";
import { problem } from "./notice.js";
import { decision } from "./run-result.js";
import { needs } from "./widgets.js";

/**
 * @param {object} options
 * @param {Child} options.fields
 * @param {string} options.verb
 * @param {() => {path: string, body: string | File}} options.call
 * @param {(response: Response, into: HTMLElement, body: string | File) => Promise<void>} options.show
 * @param {AbortSignal} options.signal
 */
export function trial({ fields, verb, call, show, signal }) {
  const command = h("div");
  const answer = h("div", { class: "stack slot answer", "aria-live": "polite" });
  const stop = h("button", { type: "button", hidden: true, onclick: () => running?.abort() }, "Stop");
  const form = h("form", { class: "stack trial", oninput: showCommand },
    fields,
    h("div", "row", needs("use", h("button", "primary", verb)), stop),
    answer,
    h("details", "", h("summary", "muted", "The same request as curl"), command));
  /** @type {AbortController | undefined} */
  let running;

  function showCommand() {
    const { path, body } = call();
    fill(command, codeBlock(curl("POST", path, body)));
  }

  onSubmit(form, async () => {
    if (running) return;
    const { signal: stopped } = (running = new AbortController());
    const { path, body } = call();
    stop.hidden = false;
    form.ariaBusy = "true";
    showCommand();
    try {
      const response = await request(path, { method: "POST", body, signal: AbortSignal.any([signal, stopped]) });
      const into = h("div", "stack slot");
      fill(answer, into, decision(backendOf(response.headers), response.headers));
      await show(response, into, body);
    } catch (error) {
      if (!stopped.aborted) fill(answer, problem(error));
    }
    stop.hidden = true;
    form.ariaBusy = null;
    running = undefined;
  });
  showCommand();
  return form;
}

/** @param {Headers} headers */
function backendOf(headers) {
  const [requested, executed, reason, reason_code] = ["Requested", "Executed", "Reason", "Reason-Code"].map((name) => headers.get(`X-Backend-${name}`) ?? undefined);
  return /** @type {Schema<"Backend">} */ ({ requested, executed, reason, reason_code });
}
