import { fill, h } from "../lib/dom.js";

const tokens = /("(?:[^"\\\n]|\\.)*"(?:\s*:)?|(?<![\w.:/-])(?:-?\d[\d.]*(?:e[-+]?\d+)?|true|false|null)\b)/;
const longestColoured = 50_000;

/** Colours JSON, which may be unfinished or stand in a command. @param {string} text */
function colour(text) {
  if (text.length > longestColoured) return text;
  return text.split(tokens).map((part, i) => (i % 2 === 0 ? part : h("span", part.endsWith(":") ? "key" : part.startsWith('"') ? "string" : "number", part)));
}

/** Text with a button that copies it. @param {string} text */
export function codeBlock(text) {
  const code = h("pre", { tabindex: 0 }, colour(text));
  const button = h("button", { type: "button", onclick: copy }, "Copy");
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // Browsers give the clipboard only to pages on HTTPS or localhost.
      getSelection()?.selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
  return h("div", "code", code, button);
}

/** Text in which backticks mark code. @param {string} [text] */
export const prose = (text = "") => text.split("`").map((part, i) => (i % 2 === 0 ? part : h("code", "", part)));

/**
 * A plain text area, laid over a coloured copy of its text.
 * @param {string} label
 * @param {() => void} onEdit
 */
export function editor(label, onEdit) {
  const copy = h("pre", { "aria-hidden": "true" });
  const area = h("textarea", { "aria-label": label, spellcheck: "false", autocapitalize: "off", autocomplete: "off", oninput: edited });
  function edited() {
    fill(copy, colour(area.value), "\n");
    onEdit();
  }
  return {
    element: h("div", "editor", h("div", "", copy, area)),
    get text() {
      return area.value;
    },
    set text(text) {
      area.value = text;
      edited();
    },
    /** Selects the character at a place, counted from 1. @param {number} line @param {number} column */
    goTo(line, column) {
      const lines = area.value.split("\n", line);
      const at = [...lines.slice(0, -1), [...(lines.at(-1) ?? "")].slice(0, column - 1).join("")].join("\n").length;
      area.focus();
      area.setSelectionRange(at, at + 1);
    },
  };
}
