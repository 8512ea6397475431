import { h, update } from "../lib/dom.js";
import { time } from "../lib/format.js";

/** The most seconds that a chart shows. It shows one minute until it has more. */
export const chartSpan = 300;
const height = 96;

/** @typedef {[seconds: number, value: number | undefined]} Sample */

/**
 * A figure above the line of its last minutes. Pointing at the line shows the figure of that moment.
 * @param {{label: string, tone: string, format: (value: number) => string, signal: AbortSignal}} options
 */
export function liveChart({ label, tone, format, signal }) {
  const figure = h("b");
  const note = h("span", "muted");
  const canvas = h("div", { class: "plot", "aria-hidden": "true" });
  const element = h("div", { class: "chart", "--tone": `var(--${tone})` }, h("h3", "", label), h("p", "figure", figure, note), canvas);
  /** @type {Sample[]} */
  let samples = [];
  let top = 1;
  let span = 60;
  let remark = "";
  /** @type {number | undefined} */
  let last;

  /** @param {number | null} [index] */
  function showFigure(index) {
    const [seconds, sampled] = samples.at(index ?? -1) ?? [0, undefined];
    const value = typeof index === "number" ? sampled : sampled ?? last;
    update(figure, value === undefined ? "–" : format(value));
    update(note, typeof index === "number" ? `at ${time(seconds * 1000)}` : remark);
  }

  // A canvas knows no CSS variables, so the style sheet hands it colours through properties.
  const style = getComputedStyle(canvas);
  const axis = { stroke: () => style.caretColor, font: `11px ${getComputedStyle(document.body).fontFamily}`, ticks: { show: false }, gap: 4 };
  const plot = new uPlot({
    width: 0,
    height,
    padding: [8, 12, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    scales: { x: { time: false, range: () => [-span, 0] }, y: { range: () => [0, top] } },
    axes: [
      { ...axis, size: 20, grid: { show: false }, splits: () => [-span, 0], values: () => [`${span / 60} min ago`, "now"] },
      { ...axis, size: 52, grid: { stroke: () => style.outlineColor, width: 1 }, splits: () => [0, top / 2, top], values: (_, splits) => splits.map((value) => (value ? format(value) : "")) },
    ],
    series: [{}, { width: 1.5, points: { show: false, size: 5, fill: () => style.color, filter: lonePoints }, stroke: () => style.color, fill: () => style.color.replace(")", ", 0.13)") }],
    hooks: { setCursor: [({ cursor }) => showFigure(cursor.idx)] },
  }, [[], []], canvas);

  const resizes = new ResizeObserver(() => plot.setSize({ width: canvas.clientWidth, height }));
  resizes.observe(canvas);
  addEventListener("themechange", () => plot.redraw(), { signal });
  signal.addEventListener("abort", () => {
    resizes.disconnect();
    plot.destroy();
  });

  return {
    element,
    /**
     * @param {Sample[]} all Oldest first.
     * @param {{limit?: number, note?: string, last?: number}} scale Without a limit, the axis follows the values. last is the figure while there is no sample.
     */
    show(all, scale) {
      const now = all.at(-1)?.[0] ?? 0;
      samples = withGaps(all.filter(([seconds]) => seconds >= now - chartSpan));
      span = Math.max(60, 60 * Math.ceil((now - (samples[0]?.[0] ?? now)) / 60));
      const highest = Math.max(0, ...samples.map(([, value]) => value ?? 0));
      top = scale.limit && scale.limit >= highest ? scale.limit : roundUp(highest);
      remark = scale.note ?? "";
      last = scale.last;
      plot.setData([samples.map(([seconds]) => seconds - now), samples.map(([, value]) => value ?? null)]);
      showFigure(plot.cursor.idx);
    },
  };
}

/** A sample with no neighbour draws no line, so it gets a dot. @param {InstanceType<typeof uPlot>} plot */
function lonePoints({ data: [, values] }) {
  const known = (/** @type {number} */ i) => typeof values[i] === "number";
  return Array.from(values, (_, i) => i).filter((i) => known(i) && !known(i - 1) && !known(i + 1));
}

/** Breaks the line where samples are missing, as while the server was down. @param {Sample[]} samples @returns {Sample[]} */
function withGaps(samples) {
  const steps = samples.slice(1).map(([seconds], i) => seconds - samples[i][0]);
  const usual = steps.toSorted((a, b) => a - b)[steps.length >> 1];
  return samples.flatMap((sample, i) => (steps[i] > 5 * usual ? [sample, [sample[0] + usual, undefined]] : [sample]));
}

/** @param {number} value */
function roundUp(value) {
  if (value <= 0) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * Upright bars. Pointing at one shows its text.
 * @param {{value: number, text: string}[]} bars
 * @param {string[]} labels They are spread along the foot.
 * @param {string} caption
 */
export function barChart(bars, labels, caption) {
  const highest = Math.max(1, ...bars.map(({ value }) => value));
  const readout = h("figcaption", "muted small", caption);
  const columns = bars.map(({ value, text }) => h("div", { role: "img", "aria-label": text, onpointerenter: () => update(readout, text) }, value > 0 && h("i", { "--share": value / highest })));
  return h("figure", { class: "bars", "--bars": bars.length, onpointerleave: () => update(readout, caption) },
    h("div", "columns", columns),
    h("div", `labels muted small ${labels.length === bars.length ? "each" : ""}`, labels.map((label) => h("span", "", label))),
    readout);
}
