// A tensor as values, a histogram and a heat map. All but the last axis count as rows.
import { h, update } from "../lib/dom.js";
import { brief, count } from "../lib/format.js";
import { product, spell, summarise } from "../lib/values.js";
import { barChart } from "./chart.js";
import { facts, tabs } from "./widgets.js";

/** @typedef {{dtype: Schema<"DType">, shape: number[], values: import("../lib/values.js").Value[]}} Sample The first values of a tensor. */
/** @typedef {NonNullable<ReturnType<typeof summarise>>} Summary */

const tableRows = 100;
const tableColumns = 32;
const mapSide = 512;
const bins = 40;

/**
 * @param {Sample} tensor
 * @param {{few?: number, tab?: {chosen: number}}} [options] Up to few values are shown without charts and figures. tab is as tabs takes it.
 */
export function preview(tensor, { few = 0, tab } = {}) {
  const { dtype, shape, values } = tensor;
  const total = product(shape);
  if (total === 0) return h("p", "muted", "It has no values.");
  if (total === 1) return h("p", "scalar", spell(dtype, values[0]));
  const summary = summarise(values);
  if (!summary || total <= few) return valueTable(tensor);
  const others = values.length - summary.finite.length;
  return h("div", "stack preview",
    tabs({ Values: () => valueTable(tensor), Histogram: () => histogram(tensor, summary), "Heat map": () => heatMap(tensor, summary) }, tab),
    facts({
      Min: spell(dtype, summary.min),
      Max: spell(dtype, summary.max),
      Mean: summary.min === summary.max ? spell(dtype, summary.min) : brief(summary.mean, Number(summary.max) - Number(summary.min)),
      "Std. dev.": brief(summary.deviation),
      "NaN or infinite": others > 0 && h("span", "warning toned", others.toLocaleString("en")),
    }),
    values.length < total && h("p", "muted small", `These figures and the histogram cover the first ${values.length.toLocaleString("en")} of ${count(total, "value")}.`));
}

/** The index of an element along each axis. @param {number[]} shape @param {number} position */
function indexOf(shape, position) {
  return shape.map((size, axis) => Math.floor(position / product(shape.slice(axis + 1))) % size).join(", ");
}

/** The top left corner that the values fill, up to a size. @param {Sample} tensor @param {number} mostRows @param {number} mostColumns */
function corner({ shape, values }, mostRows, mostColumns) {
  const width = shape.at(-1) ?? 1;
  const height = product(shape) / width;
  const columns = Math.min(width, mostColumns, values.length);
  const rows = Math.min(Math.floor((values.length - columns) / width) + 1, mostRows);
  const cuts = [rows < height && `${rows} of ${count(height, "row")}`, columns < width && `${columns} of ${count(width, "column")}`].filter(Boolean);
  return { width, rows, columns, caption: cuts.length > 0 ? `The first ${cuts.join(" and ")}.` : "" };
}

/** @param {Sample} tensor */
function valueTable(tensor) {
  const { dtype, shape, values } = tensor;
  const { width, rows, columns, caption } = corner(tensor, tableRows, shape.length === 1 ? tableRows : tableColumns);
  /** @type {(length: number, make: (i: number) => Child) => Child[]} */
  const times = (length, make) => Array.from({ length }, (_, i) => make(i));
  const cell = (/** @type {number} */ at) => h("td", dtype === "string" || Number.isFinite(Number(values[at])) ? "" : "warning toned", spell(dtype, values[at]));
  return h("figure", "",
    h("div", { class: "values", tabindex: 0, role: "group", "aria-label": "Values" }, h("table", "",
      h("thead", "", h("tr", "", shape.length > 1 && h("th"), times(columns, (column) => h("th", "", String(column))))),
      h("tbody", "", times(rows, (row) => h("tr", "",
        shape.length > 1 && h("th", { scope: "row" }, indexOf(shape.slice(0, -1), row)),
        times(columns, (column) => cell(row * width + column))))))),
    caption && h("figcaption", "muted small", caption));
}

/** Where a value lies from low to high, as 0 to 1. Halving keeps the differences of large doubles finite. @param {number} value @param {number} low @param {number} high */
const shareOf = (value, low, high) => (high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0);

/** @param {Sample} tensor @param {Summary} summary */
function histogram({ dtype }, { finite, min, max }) {
  const [low, high] = [Number(min), Number(max)];
  // Whole numbers get bins of whole numbers: uneven ones would draw spikes that are not in the data.
  const whole = Number.isSafeInteger(high - low) && finite.every((value) => typeof value !== "number" || Number.isInteger(value));
  const step = whole ? (BigInt(max) - BigInt(min)) / BigInt(bins) + 1n : 0n;
  const binOf = (/** @type {Summary["min"]} */ value) =>
    whole ? Number((BigInt(value) - BigInt(min)) / step) : Math.min(Math.floor(shareOf(Number(value), low, high) * bins), bins - 1);
  const counts = new Array(binOf(max) + 1).fill(0);
  for (const value of finite) counts[binOf(value)]++;

  /** @param {number} bin */
  function range(bin) {
    if (!whole) return [bin, bin + 1].map((edge) => brief(low * (1 - edge / bins) + high * (edge / bins), high - low)).join(" to ");
    const first = BigInt(min) + BigInt(bin) * step;
    return step > 1n ? `${first} to ${first + step - 1n}` : String(dtype === "bool" ? Boolean(first) : first);
  }
  const ends = min === max ? [min] : [min, max];
  return barChart(counts.map((value, bin) => ({ value, text: `${range(bin)}: ${count(value, "value")}` })), ends.map((end) => spell(dtype, end)), `${count(finite.length, "value")} in ${count(counts.length, "bin")}.`);
}

const [blue, pale, orange, indigo] = [[44, 98, 208], [243, 243, 247], [217, 84, 30], [52, 44, 170]];

/** @param {number[][]} ramp @param {number} share */
function colourAt(ramp, share) {
  const position = share * (ramp.length - 1);
  const stop = Math.min(Math.floor(position), ramp.length - 2);
  return ramp[stop].map((channel, i) => channel + (ramp[stop + 1][i] - channel) * (position - stop));
}

/** @param {Sample} tensor @param {Summary} summary */
function heatMap(tensor, { min, max }) {
  const { dtype, shape, values } = tensor;
  const { width, rows, columns, caption } = corner(tensor, mapSide, mapSide);
  // With both signs, zero is the pale middle.
  const signed = Number(min) < 0 && Number(max) > 0;
  const reach = Math.max(-Number(min), Number(max));
  const [low, high] = signed ? [-reach, reach] : [Number(min), Number(max)];
  const ramp = signed ? [blue, pale, orange] : [pale, indigo];

  const image = new ImageData(columns, rows);
  for (let pixel = 0; pixel < rows * columns; pixel++) {
    const value = Number(values[Math.floor(pixel / columns) * width + (pixel % columns)]);
    image.data.set([...(Number.isFinite(value) ? colourAt(ramp, shareOf(value, low, high)) : [0, 0, 0]), 255], 4 * pixel);
  }
  const resting = caption || "Point at a cell for its value.";
  const readout = h("figcaption", "muted small", resting);
  /** @param {PointerEvent} event */
  function point({ offsetX, offsetY }) {
    const cellAt = (/** @type {number} */ share, /** @type {number} */ cells) => Math.max(0, Math.min(Math.floor(share * cells), cells - 1));
    const at = cellAt(offsetY / canvas.clientHeight, rows) * width + cellAt(offsetX / canvas.clientWidth, columns);
    update(readout, `[${indexOf(shape, at)}] = ${spell(dtype, values[at])}`);
  }
  const canvas = h("canvas", {
    width: columns, height: rows, role: "img", "aria-label": "Heat map", "--rows": rows, "--columns": columns,
    onpointermove: point, onpointerdown: point, onpointerleave: () => update(readout, resting),
  });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  const scale = h("i", { "--ramp": ramp.map((colour) => `rgb(${colour})`).join() });
  return h("figure", "heat-map", canvas, h("div", "row muted small", brief(low, high - low), scale, brief(high, high - low)), readout);
}
