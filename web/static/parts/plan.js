// A plan: its steps in the order of launch beside a lane for each stream, and, if it was measured, along time.
import { fill, h, svg } from "../lib/dom.js";
import { bytes, count, duration } from "../lib/format.js";
import { lanes, rowHeight, timeline } from "./plan-lanes.js";
import { facts } from "./widgets.js";

/** @typedef {Schema<"PlanStep">} Step */

const directions = { h2d: "copy to the device", d2h: "copy to the host", d2d: "copy within the device" };
let drawn = 0;

/** @param {Step} step */
function titleOf(step) {
  return {
    kernel_launch: step.function_name,
    memcpy: step.dir && directions[step.dir],
    memset: `fill with ${step.value}`,
    event_record: `record event ${step.event_id}`,
    event_wait: `wait for event ${step.event_id}`,
    host_callback: `on the host: ${step.label}`,
    barrier: "join all streams",
  }[step.kind] ?? step.kind;
}

/** @param {Schema<"Plan">} plan */
export function planView(plan) {
  const { steps } = plan;
  const id = `plan-${drawn++}`;
  const nodes = new Map(plan.nodes.map((node) => [node.id, node]));
  const nodesOf = (/** @type {Step} */ step) => (step.nodes ?? [step.node ?? -1]).flatMap((node) => nodes.get(node) ?? []);
  const namesOf = (/** @type {Step} */ step) => [...new Set(nodesOf(step).map((node) => node.name))].filter(Boolean).join(", ");
  const longest = steps.reduce((most, step) => Math.max(most, step.duration_us ?? 0), 0);
  const total = steps.reduce((end, step) => Math.max(end, (step.start_us ?? 0) + (step.duration_us ?? 0)), 0);

  const rows = steps.map((step, i) => h("div", { class: `step ${step.kind}`, id: `${id}-${i}`, role: "option", onclick: () => choose(i) },
    h("span", "name", titleOf(step)),
    h("span", "about", step.size_bytes !== undefined && `${bytes(step.size_bytes)} · `, step.kind !== "barrier" && namesOf(step)),
    total > 0 && [h("span", "track", h("i", { "--share": (step.duration_us ?? 0) / longest })), h("span", "took", duration(step.duration_us ?? 0))]));
  const graph = lanes(plan);
  const list = h("div", { class: "steps", role: "listbox", tabindex: 0, "aria-label": "Steps", "--row": `${rowHeight}px`, "--lanes": `${graph.getAttribute("width")}px`, onkeydown },
    graph, rows);
  const overview = total > 0 ? timeline(plan, total, choose) : undefined;
  const details = h("div", { class: "step-details", "aria-live": "polite" }, h("p", "muted small", "Choose a step for its details."));
  let chosen = -1;

  /** @param {number} index */
  function choose(index) {
    rows[chosen]?.removeAttribute("aria-selected");
    chosen = Math.max(0, Math.min(index, steps.length - 1));
    rows[chosen].ariaSelected = "true";
    list.setAttribute("aria-activedescendant", rows[chosen].id);
    list.scrollTop = Math.max(Math.min(list.scrollTop, chosen * rowHeight), (chosen + 1) * rowHeight - list.clientHeight);
    overview?.mark(chosen);
    const step = steps[chosen];
    const launch = step.config?.grid.some(Boolean) ? step.config : undefined;
    fill(details, facts({
      [`Step ${chosen}`]: titleOf(step),
      Stream: String(step.stream),
      Start: total > 0 && duration(step.start_us ?? 0),
      Took: total > 0 && `${duration(step.duration_us ?? 0)} (${Math.round((100 * (step.duration_us ?? 0)) / total)}%)`,
      Size: step.size_bytes !== undefined && bytes(step.size_bytes),
      Grid: launch?.grid.join(" × "),
      Block: launch?.block.join(" × "),
      "Shared memory": launch?.shared_bytes ? bytes(launch.shared_bytes) : undefined,
      For: namesOf(step),
      Primitives: step.nodes && nodesOf(step).map((node) => node.op).join(" "),
    }));
    details.scrollIntoView({ block: "nearest" });
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const move = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity }[event.key];
    if (!move) return;
    event.preventDefault();
    choose(chosen + move);
  }

  const kernels = steps.filter((step) => step.kind === "kernel_launch").length;
  const summary = [plan.backend, count(steps.length, "step"), count(kernels, "kernel"), count(plan.streams, "stream"), `${bytes(plan.peak_bytes)} of working memory`];
  const legend = Object.entries({ kernel_launch: "Kernel", memcpy: "Copy", memset: "Fill", host_callback: "Host", event_record: "Event", barrier: "Barrier" })
    .filter(([kind]) => steps.some((step) => step.kind === kind))
    .map(([kind, label]) => h("span", kind, svg("svg", { width: 8, height: 8, "aria-hidden": "true" }, svg("circle", { cx: 4, cy: 4, r: 4 })), label));
  return h("div", "plan stack",
    h("div", "row spread small", h("p", "muted", summary.join(" · ")), h("div", "row legend", legend)),
    overview?.element,
    steps.length > 0 && h("div", "step-box", list, details));
}
