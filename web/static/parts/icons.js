import { svg } from "../lib/dom.js";

/** Strokes on a grid of 20 by 20. @type {Record<string, string>} */
const strokes = {
  devices: "M5 5h10v10H5zM8.5 8.5h3v3h-3zM8 2v3m4-3v3m-4 10v3m4-3v3M2 8h3m-3 4h3m10-4h3m-3 4h3",
  events: "M2 10h3.5L8 4l4 12 2.5-6H18",
  tensors: "M3 3h14v14H3zM3 7.7h14M3 12.3h14M7.7 3v14M12.3 3v14",
  models: "M10 2l7 4v8l-7 4-7-4V6zM3 6l7 4 7-4M10 10v8",
  playground: "M6 3.5v13L16.5 10z",
  api: "M6.5 5.5L2 10l4.5 4.5m7-9L18 10l-4.5 4.5M11.3 4L8.7 16",
  theme: "M10 3a7 7 0 100 14 7 7 0 000-14zm0 0v14m2.3-13v12m2.3-10.5v9",
  key: "M6.5 10a3.5 3.5 0 100 7 3.5 3.5 0 000-7zM9 11l8-8m-2 2l2.5 2.5m-5 0l2 2",
  upload: "M10 13V3M6 7l4-4 4 4M3 13v4h14v-4",
  previous: "M12.5 4.5L7 10l5.5 5.5",
  next: "M7.5 4.5L13 10l-5.5 5.5",
  close: "M5 5l10 10M15 5L5 15",
  info: "M10 2.5a7.5 7.5 0 100 15 7.5 7.5 0 000-15zM10 9.5V14m0-7.6v.1",
  alert: "M10 3l8 14H2zM10 8.5V12m0 2.4v.1",
};

/** @param {string} name */
export const icon = (name) => svg("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: strokes[name] }));
