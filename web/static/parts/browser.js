// A table of named things beside the details of the chosen one. On a narrow screen the details take its place.
import { fill, h, keyedList, update } from "../lib/dom.js";
import { icon } from "./icons.js";
import { search } from "./widgets.js";

const pageSize = 50;

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} title
 * @property {(item: Item) => Child} cell
 * @property {(item: Item) => string | number} order Numbers sort largest first.
 * @property {string} [class] "figure" aligns right; "minor" goes first when room is short.
 */

/**
 * @template {{name: string}} Item
 * @param {object} options
 * @param {string} options.view Its name in the address.
 * @param {Column<Item>[]} options.columns Those after the name.
 * @param {() => Child} options.whenEmpty
 * @param {(item: Item, signal: AbortSignal) => {element: Element, refresh: (item: Item) => void}} options.details
 * @param {AbortSignal} options.signal
 * @param {() => void} [options.onFilter]
 */
export function browser({ view, columns: others, whenEmpty, details, signal, onFilter }) {
  const address = (/** @type {string} */ name) => `#/${view}/${encodeURIComponent(name)}`;
  /** @type {Column<Item>[]} */
  const columns = [{ title: "Name", class: "name", order: (item) => item.name, cell: ({ name }) => h("a", { href: address(name), title: name }, name) }, ...others];
  /** @type {Item[] | undefined} */
  let items;
  /** @type {Item | undefined} */
  let unlisted;
  let sort = { column: columns[0], reversed: false };
  let page = 0;
  let chosen = "";
  /** @type {(ReturnType<typeof details> & {name: string, controller: AbortController}) | undefined} */
  let opened;

  const filter = search("Filter by name", () => {
    turnTo(0);
    onFilter?.();
  });
  const headers = columns.map((column) => h("th", { class: column.class, scope: "col" }, h("button", { onclick: () => sortBy(column) }, column.title)));
  const body = h("tbody");
  const showRows = keyedList(body, (/** @type {Item} */ item) => item.name,
    ({ name }) => h("tr", { onclick: () => (location.hash = address(name)) }, columns.map((column) => h("td", column.class))),
    (row, item) => {
      row.ariaCurrent = item.name === chosen ? "true" : null;
      columns.forEach((column, i) => update(row.children[i], column.cell(item)));
    });
  const range = h("span", { class: "muted small", role: "status" });
  const previous = h("button", { class: "icon-button", "aria-label": "Previous page", onclick: () => turnTo(page - 1) }, icon("previous"));
  const next = h("button", { class: "icon-button", "aria-label": "Next page", onclick: () => turnTo(page + 1) }, icon("next"));
  const list = h("section", { class: "card list", hidden: true },
    h("div", "toolbar", filter, range, previous, next),
    h("table", "", h("thead", "", h("tr", "", headers)), body));
  const nothing = h("div", { class: "card", hidden: true }, whenEmpty());
  const title = h("h2", { tabindex: -1 });
  const content = h("div");
  const close = h("a", { class: "icon-button", href: `#/${view}`, "aria-label": "Close the details" }, icon("close"));
  const panel = h("section", { class: "card details", hidden: true }, h("header", "row spread", title, close), content);
  panel.addEventListener("keydown", (event) => event.key === "Escape" && close.click());
  signal.addEventListener("abort", () => opened?.controller.abort());

  /** @param {Column<Item>} column */
  function sortBy(column) {
    sort = { column, reversed: sort.column === column && !sort.reversed };
    turnTo(0);
  }

  /** @param {number} number */
  function turnTo(number) {
    page = number;
    drawList();
  }

  function drawList() {
    if (!items) return;
    const text = filter.value.trim().toLowerCase();
    const matches = sorted(items.filter((item) => item.name.toLowerCase().includes(text)), sort.column.order);
    if (sort.reversed) matches.reverse();
    const lastPage = Math.max(Math.ceil(matches.length / pageSize) - 1, 0);
    page = Math.min(page, lastPage);
    const rows = matches.slice(page * pageSize, (page + 1) * pageSize);
    showRows(rows);
    const descending = (items.length > 0 && typeof sort.column.order(items[0]) === "number") !== sort.reversed;
    headers.forEach((header, i) => (header.ariaSort = columns[i] !== sort.column ? null : descending ? "descending" : "ascending"));
    const [first, last, all] = [page * pageSize + 1, page * pageSize + rows.length, matches.length].map((n) => n.toLocaleString("en"));
    update(range, lastPage > 0 ? `${first}–${last} of ${all}` : text && `${all} found`);
    previous.hidden = next.hidden = lastPage === 0;
    previous.disabled = page === 0;
    next.disabled = page === lastPage;
    list.hidden = items.length === 0 && !text;
    nothing.hidden = !list.hidden;
  }

  function drawDetails() {
    if (!items) return;
    const item = [unlisted, ...items].find((each) => each?.name === chosen);
    if (opened && opened.name !== item?.name) {
      opened.controller.abort();
      opened = undefined;
    }
    if (item && !opened) {
      const controller = new AbortController();
      opened = { ...details(item, controller.signal), name: chosen, controller };
      fill(content, opened.element);
    }
    if (item) opened?.refresh(item);
    else update(content, h("p", "muted", "Nothing has this name now."));
    update(title, chosen);
    panel.hidden = !chosen;
  }

  return {
    element: h("div", "browser", list, nothing, panel),
    filter,
    has: (/** @type {string} */ name) => items?.some((item) => item.name === name),
    /** @param {Item[]} all @param {Item} [beyond] The chosen one, if it is not among them. */
    show(all, beyond) {
      items = all;
      unlisted = beyond;
      drawList();
      drawDetails();
    },
    /** @param {string} name */
    choose(name) {
      const before = body.querySelector("[aria-current] a");
      chosen = name;
      drawList();
      drawDetails();
      if (name) title.focus();
      else if (before instanceof HTMLElement) before.focus();
    },
  };
}

const collator = new Intl.Collator("en", { numeric: true });

/** @template Item @param {Item[]} items @param {Column<Item>["order"]} order */
function sorted(items, order) {
  return items
    .map((item) => ({ item, key: order(item) }))
    .sort((a, b) => (typeof a.key === "number" ? Number(b.key) - a.key : collator.compare(a.key, String(b.key))))
    .map(({ item }) => item);
}
