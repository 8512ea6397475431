// Shows the view that the address names: #/VIEW or #/VIEW/ITEM.
import { h } from "../lib/dom.js";
import { followEvents } from "../lib/feed.js";
import { problem } from "../parts/notice.js";
import { buildShell } from "./shell.js";

/**
 * One that stays is only hidden when another is shown, with all that was typed and begun in it.
 * @type {Record<string, {title: string, open?: boolean, stays?: boolean, load: () => Promise<{default: View}>}>}
 */
const views = {
  devices: { title: "Devices", load: () => import("../views/devices.js") },
  events: { title: "Events", stays: true, load: () => import("../views/events.js") },
  tensors: { title: "Tensors", load: () => import("../views/tensors.js") },
  models: { title: "Models", load: () => import("../views/models.js") },
  playground: { title: "Playground", stays: true, load: () => import("../views/playground.js") },
  api: { title: "API", open: true, load: () => import("../views/reference.js") },
};

const shell = buildShell(views);

/** @typedef {{name: string, root: HTMLElement, controller: AbortController, ready: Promise<ReturnType<View>>}} Mounted */

/** @type {Map<string, Mounted>} */
const staying = new Map();
/** @type {Mounted | undefined} */
let current;

/** @param {string} name @returns {Mounted} */
function mount(name) {
  const root = h("div", `view ${name}`);
  const controller = new AbortController();
  const ready = views[name].load()
    .then((view) => (controller.signal.aborted ? undefined : view.default(root, controller.signal)))
    .catch((error) => root.replaceChildren(problem(error, h("button", { onclick: () => location.reload() }, "Reload the page"))));
  return { name, root, controller, ready };
}

async function navigate() {
  const [, asked = "", item = "", query] = /^#\/([^/]*)\/?([^?]*)(.*)/.exec(location.hash) ?? [];
  const name = Object.hasOwn(views, asked) ? asked : "devices";
  if (current?.name !== name) {
    if (current && !staying.has(current.name)) current.controller.abort();
    current = staying.get(name) ?? mount(name);
    if (views[name].stays) staying.set(name, current);
    document.title = `${views[name].title} · tensord`;
    shell.show(name, current.root);
  }
  (await current.ready)?.(decodeURIComponent(item), new URLSearchParams(query));
}

addEventListener("hashchange", navigate);
// Fetching the other views now lets them open later, even when the server is down.
navigate().then(() => Promise.allSettled(Object.values(views).map((view) => view.load())));
followEvents();
