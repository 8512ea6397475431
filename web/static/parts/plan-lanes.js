// The two drawings of a plan's streams.
import { h, svg } from "../lib/dom.js";
import { duration } from "../lib/format.js";

export const rowHeight = 28;
const laneWidth = 16;
const laneHeight = 24;

/** For each wait, its position and that of the record that it waits for. @param {Schema<"PlanStep">[]} steps */
function eventLinks(steps) {
  /** @type {Map<number | undefined, number>} */
  const records = new Map();
  return steps.flatMap((step, to) => {
    if (step.kind === "event_record") records.set(step.event_id, to);
    const from = step.kind === "event_wait" ? records.get(step.event_id) : undefined;
    return from === undefined ? [] : [{ from, to }];
  });
}

/** Streams as upright lines, with a mark for each step and a curve from each event to its waits. @param {Schema<"Plan">} plan */
export function lanes({ steps, streams }) {
  const x = (/** @type {number} */ stream) => (stream + 1) * laneWidth;
  const y = (/** @type {number} */ index) => (index + 0.5) * rowHeight;
  const lines = Array.from({ length: streams }, (_, stream) => {
    const first = steps.findIndex((step) => step.stream === stream);
    const last = steps.findLastIndex((step) => step.stream === stream || step.kind === "barrier");
    return first >= 0 && svg("path", { class: "lane", d: `M${x(stream)} ${y(first)}V${y(last)}` });
  });
  const links = eventLinks(steps).map(({ from, to }) => {
    // A long link runs between two lanes, so that it hides neither.
    const [start, end] = [x(steps[from].stream), x(steps[to].stream)];
    const gutter = end + (Math.sign(start - end) * laneWidth) / 2;
    const bend = rowHeight / 2;
    return svg("path", { class: "link", d: `M${start} ${y(from)}Q${gutter} ${y(from)} ${gutter} ${y(from) + bend}V${y(to) - bend}Q${gutter} ${y(to)} ${end} ${y(to)}` });
  });
  const marks = steps.map((step, i) => step.kind === "barrier"
    ? svg("rect", { class: "barrier", x: x(0) - 5, y: y(i) - 2, width: (streams - 1) * laneWidth + 10, height: 4, rx: 2 })
    : svg("circle", { class: step.kind, cx: x(step.stream), cy: y(i), r: step.event_id === undefined ? 4.5 : 3 }));
  return svg("svg", { class: "lanes", width: x(streams), height: steps.length * rowHeight, "aria-hidden": "true" }, lines, links, marks);
}

/**
 * Streams as level lanes, with each step as long as it took.
 * @param {Schema<"Plan">} plan
 * @param {number} total Microseconds.
 * @param {(step: number) => void} onChoose
 */
export function timeline({ steps, streams }, total, onChoose) {
  const x = (micros = 0) => `${(100 * micros) / total}%`;
  const y = (/** @type {number} */ stream) => (stream + 0.5) * laneHeight;
  const all = Array.from({ length: streams }, (_, stream) => stream);
  const blocks = steps.map((step, i) =>
    svg("rect", { class: step.kind, x: x(step.start_us), width: x(Math.max(step.duration_us ?? 0, total / 500)), y: y(step.stream) - 9, height: 18, rx: 3, onclick: () => onChoose(i) }));
  const links = eventLinks(steps).map(({ from, to }) =>
    svg("line", { class: "link", x1: x(steps[from].start_us), y1: y(steps[from].stream), x2: x((steps[to].start_us ?? 0) + (steps[to].duration_us ?? 0)), y2: y(steps[to].stream) }));
  const element = h("div", { class: "timeline muted small", "aria-hidden": "true", "--lane": `${laneHeight}px` },
    h("div", "names", all.map((stream) => h("div", "", `stream ${stream}`))),
    svg("svg", { width: "100%", height: streams * laneHeight },
      all.map((stream) => svg("line", { class: "lane", x1: 0, x2: "100%", y1: y(stream), y2: y(stream) })), blocks, links),
    h("div", "row spread", h("span", "", "0"), h("span", "", duration(total / 2)), h("span", "", duration(total))));
  return { element, mark: (/** @type {number} */ chosen) => blocks.forEach((block, i) => block.classList.toggle("chosen", i === chosen)) };
}

/** The GPUs that a plan can be made for, by compute capability. */
export const planTargets = { "": "for this server", 75: "for T4 (sm_75)", 80: "for A100 (sm_80)", 89: "for L40 (sm_89)", 90: "for H100 (sm_90)", 120: "for RTX 50 (sm_120)" };
