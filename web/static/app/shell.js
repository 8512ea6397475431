// What surrounds every view: navigation, the state of the connection, the theme and the key.
import { fill, h, update } from "../lib/dom.js";
import { feed } from "../lib/feed.js";
import { time } from "../lib/format.js";
import { apiKey } from "../lib/key.js";
import { icon } from "../parts/icons.js";
import { applyRole } from "../parts/widgets.js";
import { keyForm } from "./key-form.js";

/** @param {Record<string, {title: string, open?: boolean}>} views An open view needs no key. */
export function buildShell(views) {
  const links = Object.entries(views).map(([name, { title }]) => h("a", { href: `#/${name}`, "data-view": name }, icon(name), h("span", "", title)));
  const status = h("span", { class: "connection", role: "status" });
  const offline = h("p", { class: "offline", role: "alert", hidden: true });
  const role = h("span", { class: "pill role", title: "The role of your key" });
  const forget = h("button", { class: "icon-button", title: "Forget the key", "aria-label": "Forget the key", onclick: apiKey.forget }, icon("key"));
  const content = h("div");
  const form = keyForm();
  const main = h("main", { tabindex: -1 }, offline, form.element, content);
  let shown = "";

  function refresh() {
    const locked = apiKey.wanted && !views[shown]?.open;
    content.hidden = locked;
    form.setVisible(locked);
    forget.hidden = !apiKey.value;
    role.hidden = !apiKey.value || !apiKey.role;
    update(role, apiKey.role);
    applyRole(content);
    offline.hidden = feed.answers;
    content.classList.toggle("stale", !feed.answers);
    update(offline, "The server does not answer, so what you see may be out of date. ", feed.silentSince !== undefined && `It last did at ${time(feed.silentSince)}. `, "Trying again…");
    const state = !feed.answers ? "offline" : apiKey.wanted ? "locked" : feed.state;
    if (status.dataset.state !== state) {
      status.dataset.state = state;
      fill(status, { connecting: "Connecting", live: "Live", offline: "Offline", locked: "Needs a key" }[state]);
    }
    const ailing = [...feed.health.values()].filter((health) => health !== "healthy");
    links[0].dataset.alert = ailing.length === 0 ? "" : ailing.every((health) => health === "degraded") ? "warning" : "critical";
    links[0].title = ailing.length > 0 ? "A device needs attention" : "";
  }
  feed.addEventListener("change", refresh);
  apiKey.addEventListener("change", refresh);

  document.body.append(
    h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content"),
    h("header", "sidebar",
      h("a", { class: "brand", href: "#/devices" }, h("img", { src: "static/app/icon.svg", alt: "", width: 26, height: 26 }), "tensord"),
      h("nav", { "aria-label": "Views" }, links),
      h("div", "sidebar-foot", status, role, forget, themeButton())),
    main);
  addEventListener("keydown", focusSearch);
  // A file that misses its target would replace the page.
  for (const type of ["dragover", "drop"]) {
    addEventListener(type, (event) => {
      if (event instanceof DragEvent && event.dataTransfer?.types.includes("Files")) event.preventDefault();
    });
  }

  return {
    /** @param {string} name @param {HTMLElement} root */
    show(name, root) {
      for (const link of links) link.ariaCurrent = link.dataset.view === name ? "page" : null;
      content.replaceChildren(root);
      if (shown) main.focus({ preventScroll: true });
      scrollTo(0, 0);
      shown = name;
      refresh();
    },
  };
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || document.activeElement?.matches("input, textarea, select")) return;
  if (search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
}

function themeButton() {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const announce = () => dispatchEvent(new Event("themechange"));
  system.addEventListener("change", announce);

  function toggle() {
    // Switching back to the system's theme follows the system again.
    const systemTheme = system.matches ? "dark" : "light";
    const theme = (style.colorScheme || systemTheme) === "dark" ? "light" : "dark";
    style.colorScheme = theme === systemTheme ? "" : theme;
    localStorage.setItem("tensord.theme", style.colorScheme);
    announce();
  }
  const label = "Switch between light and dark";
  return h("button", { class: "icon-button", title: label, "aria-label": label, onclick: toggle }, icon("theme"));
}
