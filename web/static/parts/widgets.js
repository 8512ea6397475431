// The small pieces that views share.
import { fill, h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { apiKey } from "../lib/key.js";
import { problem } from "./notice.js";

/** @param {string} title @param {Child} subtitle @param {...Child} actions */
export function heading(title, subtitle, ...actions) {
  return h("header", "heading", h("div", "", h("h1", "", title), h("p", "muted", subtitle)), h("div", "row", actions));
}

/** @param {string} text @param {"good" | "info" | "warning" | "critical" | ""} [tone] */
export const pill = (text, tone = "") => h("span", `pill ${tone}`, text);

/** Labelled values. Those without a value are left out. @param {Record<string, Child>} values */
export function facts(values) {
  return h("dl", "facts", Object.entries(values).map(([label, value]) => value && h("div", "", h("dt", "", label), h("dd", "", value))));
}

/** @param {string} label @param {Schema<"DeviceMemory">} memory */
export function memoryMeter(label, { held_bytes: held = 0, limit_bytes: limit = 0 }) {
  const share = Math.min(held / Math.max(limit, 1), 1);
  return h("div", `meter ${share >= 0.9 ? "warning" : ""}`,
    h("div", "row spread", h("span", "muted", label), h("span", "", h("b", "", bytes(held)), h("span", "muted", ` of ${bytes(limit)}`))),
    h("div", "track", h("i", { "--share": share })));
}

/** @param {string} label @param {Record<string, string>} choices The text of each value. @param {() => void} [onchange] */
export function select(label, choices, onchange) {
  const options = Object.entries(choices).sort(([a], [b]) => Number(b === "") - Number(a === "")); // numeric keys would come first
  return h("select", { "aria-label": label, onchange }, options.map(([value, text]) => h("option", { value }, text)));
}

export const precisions = { "": "Default", exact: "exact", tf32: "tf32", fp16: "fp16", bf16: "bf16" };

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => h("label", "field", label, control);

/** @param {string} text */
export const textArea = (text, className = "") => h("textarea", { class: className, rows: 3, required: true }, text);

/** The field of a query parameter: a list, or without choices a checkbox. @param {string} name @param {string} label @param {Record<string, string>} [choices] */
export function option(name, label, choices) {
  if (choices) return field(label, Object.assign(select(label, choices), { name }));
  return h("label", "row check", h("input", { type: "checkbox", name, value: "true" }), label);
}

/** Marks a button that is disabled for keys below a role. @param {"use" | "admin"} role @param {HTMLButtonElement} button */
export function needs(role, button) {
  button.dataset.needs = role;
  gate(button);
  return button;
}

/** @param {HTMLButtonElement} button */
function gate(button) {
  const role = button.dataset.needs ?? "";
  button.disabled = !apiKey.allows(role);
  button.title = button.disabled ? `This needs a key with the role ${role}` : "";
}

/** Brings marked buttons up to date with the key's role. @param {Element} root */
export function applyRole(root) {
  for (const button of root.querySelectorAll("button")) if (button.dataset.needs) gate(button);
}

/** @param {string} label @param {() => void} oninput */
export function search(label, oninput) {
  return h("input", { type: "search", placeholder: label, "aria-label": label, autocapitalize: "off", spellcheck: "false", oninput });
}

/**
 * A button that is busy until its work ends, and shows a failure in errors.
 * @param {string} label
 * @param {Element} errors
 * @param {() => Promise<unknown>} work
 */
export function actionButton(label, errors, work, className = "") {
  const button = h("button", { type: "button", class: className, onclick: run }, label);
  async function run() {
    if (button.ariaBusy) return; // a disabled button would lose the focus
    button.ariaBusy = "true";
    fill(errors);
    await work().catch((error) => fill(errors, problem(error)));
    button.ariaBusy = null;
  }
  return button;
}

/** Tabs, each built when it is first chosen. @param {Record<string, () => Child>} panels @param {{chosen: number}} [memory] It lets new tabs open where old ones were. */
export function tabs(panels, memory = { chosen: 0 }) {
  /** @type {Child[]} */
  const built = [];
  const panel = h("div", { role: "tabpanel" });
  const names = Object.keys(panels);
  const buttons = names.map((name, i) => h("button", { type: "button", role: "tab", onclick: () => choose(i) }, name));

  /** @param {number} chosen */
  function choose(chosen) {
    buttons.forEach((button, i) => Object.assign(button, { ariaSelected: String(i === chosen), tabIndex: i === chosen ? 0 : -1 }));
    panel.ariaLabel = names[chosen];
    memory.chosen = chosen;
    fill(panel, (built[chosen] ??= panels[names[chosen]]()));
  }
  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const step = { ArrowRight: 1, ArrowLeft: names.length - 1 }[event.key];
    if (!step) return;
    const next = (buttons.findIndex((button) => button === event.target) + step) % names.length;
    choose(next);
    buttons[next].focus();
  }
  choose(memory.chosen);
  return h("div", "tabs", h("div", { role: "tablist", onkeydown }, buttons), panel);
}
