// Messages: notices, errors, empty states and questions.
import { ApiError, Unreachable } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { apiKey } from "../lib/key.js";
import { icon } from "./icons.js";

/** @param {"info" | "warning" | "critical"} severity @param {...Child} children */
export function notice(severity, ...children) {
  return h("div", { class: `notice ${severity}`, role: severity === "critical" && "alert" }, icon(severity === "info" ? "info" : "alert"), h("div", "", children));
}

/** @param {unknown} error @param {...Child} remedies */
export function problem(error, ...remedies) {
  const refusal = error instanceof ApiError ? error : undefined;
  return notice("critical",
    h("p", "", sentence(error instanceof Error ? error.message : String(error))),
    refusal?.code && h("p", "mono muted small", `${refusal.status} ${refusal.code}`),
    refusal?.code === "forbidden" && apiKey.value && h("button", { type: "button", onclick: apiKey.forget }, "Use another key"),
    remedies);
}

/** A place for the error of a poll. The shell tells of a server that is gone. */
export function pollErrors() {
  const element = h("div", "slot");
  const report = (/** @type {unknown} */ error) => update(element, error !== undefined && !(error instanceof Unreachable) && problem(error));
  return { element, report };
}

/** @param {string} iconName @param {string} title @param {...Child} children */
export function empty(iconName, title, ...children) {
  return h("div", "empty", h("div", "emblem", icon(iconName)), h("h2", "", title), children);
}

/**
 * Asks before something that cannot be undone.
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirmed(question, consequence, verb) {
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { class: "card", "aria-label": question },
    h("h2", "", question),
    h("p", "muted", consequence),
    h("div", "row end",
      h("button", { onclick: () => dialog.close() }, "Cancel"),
      h("button", { class: "primary danger", onclick: () => dialog.close("yes") }, verb)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "yes");
  }));
}
