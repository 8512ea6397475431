// Elements are built here, from nodes and text. No string is ever parsed as markup.

/** @typedef {string | Record<string, string | number | boolean | undefined | ((event: never) => unknown)>} Attributes A string is the class. */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function h(tag, attributes = "", ...children) {
  return build(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes || undefined } : attributes)) {
    if (value === undefined || value === false) continue;
    if (typeof value === "function") element.addEventListener(name.slice("on".length), /** @type {EventListener} */ (value));
    else if (name.startsWith("--")) element.style.setProperty(name, String(value)); // the page's policy forbids style attributes
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  append(element, children);
  return element;
}

/** @param {Element} element @param {Child} child */
function append(element, child) {
  if (Array.isArray(child)) for (const each of child) append(element, each);
  else if (child) element.append(child);
}

/** @param {Element} element @param {...Child} children */
export function fill(element, ...children) {
  element.replaceChildren();
  append(element, children);
}

/**
 * Like fill, but touches nothing if the new children look the same, so that focus and selected text outlast a poll.
 * @param {Element} element
 * @param {...Child} children
 */
export function update(element, ...children) {
  const fresh = [...h("div", "", children).childNodes];
  const same = fresh.length === element.childNodes.length && fresh.every((node, i) => node.isEqualNode(element.childNodes[i]));
  if (!same) fill(element, fresh);
}

/**
 * Returns a function that shows a list in parent. An item whose key was there before keeps its element.
 * @template Item
 * @param {Element} parent
 * @param {(item: Item) => unknown} keyOf
 * @param {(item: Item) => Element} create
 * @param {(element: Element, item: Item) => void} [refresh]
 */
export function keyedList(parent, keyOf, create, refresh) {
  /** @type {Map<unknown, Element>} */
  let elements = new Map();
  return (/** @type {Item[]} */ items) => {
    const next = new Map(items.map((item) => [keyOf(item), elements.get(keyOf(item)) ?? create(item)]));
    for (const [key, element] of elements) if (!next.has(key)) element.remove();
    elements = next;
    let position = parent.firstElementChild;
    for (const element of next.values()) {
      if (element === position) position = position.nextElementSibling;
      else parent.insertBefore(element, position);
    }
    for (const item of items) refresh?.(/** @type {Element} */ (next.get(keyOf(item))), item);
  };
}

/** @param {HTMLFormElement} form @param {() => void} handle */
export function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}
