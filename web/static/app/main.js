// Shows the view that the address names: #/VIEW or #/VIEW/ITEM.
import { h } from "../lib/dom.js";
import { followEvents } from "../lib/feed.js";
import { problem } from "../parts/notice.js";
import { buildShell } from "./shell.js";

/** @type {Record<string, {title: string, open?: boolean, load: () => Promise<{default: View}>}>} */
const views = {
  devices: { title: "Devices", load: () => import("../views/devices.js") },
  events: { title: "Events", load: () => import("../views/events.js") },
  tensors: { title: "Tensors", load: () => import("../views/tensors.js") },
  models: { title: "Models", load: () => import("../views/models.js") },
  playground: { title: "Playground", load: () => import("../views/playground.js") },
  api: { title: "API", open: true, load: () => import("../views/reference.js") },
};

const shell = buildShell(views);

/** @type {{name: string, controller: AbortController, ready: Promise<ReturnType<View>>} | undefined} */
let current;

/** @param {string} name @param {AbortSignal} signal */
async function mount(name, signal) {
  const root = h("div", `view ${name}`);
  document.title = `${views[name].title} · tensord`;
  try {
    const view = await views[name].load();
    if (signal.aborted) return;
    shell.show(name, root);
    return view.default(root, signal);
  } catch (error) {
    root.replaceChildren(problem(error, h("button", { onclick: () => location.reload() }, "Reload the page")));
    shell.show(name, root);
  }
}

async function navigate() {
  const [, asked = "", item = ""] = /^#\/([^/]*)\/?(.*)/.exec(location.hash) ?? [];
  const name = Object.hasOwn(views, asked) ? asked : "devices";
  if (current?.name !== name) {
    current?.controller.abort();
    const controller = new AbortController();
    current = { name, controller, ready: mount(name, controller.signal) };
  }
  (await current.ready)?.(item);
}

addEventListener("hashchange", navigate);
// Fetching the other views now lets them open later, even when the server is down.
navigate().then(() => Promise.allSettled(Object.values(views).map((view) => view.load())));
followEvents();
