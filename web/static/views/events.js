// The feed, newest first. #/events/DEVICE starts with that device's events.
import { fill, h, keyedList, update } from "../lib/dom.js";
import { feed } from "../lib/feed.js";
import { count, json, sentence, time } from "../lib/format.js";
import { codeBlock } from "../parts/code.js";
import { empty } from "../parts/notice.js";
import { heading, pill, search, select } from "../parts/widgets.js";

/** @typedef {Schema<"Event">} Event */

const pageSize = 100;
const severities = ["info", "warning", "critical"];

/** @type {View} */
export default function eventsView(root, signal) {
  let room = pageSize;
  /** The events as they were when the list was paused. @type {Event[] | undefined} */
  let frozen;

  const text = search("Search", refilter);
  const severity = select("Severity", { "": "Any severity", warning: "Warning and above", critical: "Critical" }, refilter);
  const type = select("Type", { "": "Any type" }, refilter);
  const device = select("Device", { "": "Any device" }, refilter);
  const pause = h("button", { onclick: togglePause });
  const subtitle = h("span");
  const list = h("ol", "event-list");
  const showRows = keyedList(list, (/** @type {Event} */ event) => event, eventRow);
  const nothing = h("div", "slot");
  const more = h("div", "row", h("button", { onclick: showMore }, "Show older events"));
  root.append(heading("Events", subtitle, pause), h("section", "card list", h("div", "toolbar", text, severity, type, device), list, nothing, more));

  function refilter() {
    room = pageSize;
    draw();
  }

  function showMore() {
    room += pageSize;
    draw();
  }

  function togglePause() {
    frozen = frozen ? undefined : [...feed.events];
    draw();
  }

  /** A gap passes every filter: what was missed might have matched. @param {Event} event */
  function matches(event) {
    return event.type === "gap" || (severities.indexOf(event.severity) >= severities.indexOf(severity.value)
      && [event.type, ""].includes(type.value)
      && [event.device, ""].includes(device.value)
      && text.value.toLowerCase().split(/\s+/).every((word) => textOf(event).includes(word)));
  }

  function draw() {
    if (!root.isConnected) return;
    const all = frozen ?? feed.events;
    offer(type, all.map((event) => event.type));
    offer(device, [...feed.health.keys()]);
    const found = all.filter(matches);
    showRows(found.slice(-room).reverse());
    more.hidden = found.length <= room;
    const last = all.at(-1);
    const waiting = feed.events.length - 1 - feed.events.findLastIndex((event) => event === last);
    update(pause, frozen ? "Resume" : "Pause");
    update(subtitle, found.length < all.length && `${found.length.toLocaleString("en")} of `, count(all.length, "event"), frozen && `; paused, with ${waiting.toLocaleString("en")} waiting`);
    update(nothing, found.length === 0 && (all.length > 0
      ? empty("events", "No event matches", h("p", "muted", "One that does will appear here as it happens."))
      : empty("events", "Nothing has happened yet", h("p", "muted", "Xids, changes of health, fallbacks to the CPU and the loading of models appear here as they happen."))));
  }

  feed.addEventListener("change", draw, { signal });
  return (id) => {
    if (id) {
      offer(device, [id]);
      device.value = id;
      type.value = "";
      severity.value = "";
      text.value = "";
    }
    draw();
  };
}

/** Adds the choices that a list lacks, and leaves the others, which may be open. @param {HTMLSelectElement} list @param {string[]} values */
function offer(list, values) {
  const known = new Set([...list.options].map((option) => option.value));
  for (const value of new Set(values)) {
    if (!known.has(value)) list.add(h("option", { value }, value), [...list.options].find((option) => option.value > value));
  }
}

/** @type {WeakMap<Event, string>} */
const texts = new WeakMap();

/** All that a row shows, open or closed, in lower case. @param {Event} event */
function textOf(event) {
  const { type, severity, device, uuid, message, data } = event;
  if (!texts.has(event)) texts.set(event, [time(event.time), severity, type, device && `on ${device}`, uuid, message, ...Object.values(data)].join(" ").toLowerCase());
  return texts.get(event) ?? "";
}

/** @param {Event} event */
function eventRow(event) {
  const { action } = event.data;
  const cause = event.type === "model" ? event.data.reason : event.data.cause;
  const raw = h("div");
  const origin = [event.count > 1 && `${event.count.toLocaleString("en")} ×`, event.type, event.device && `on ${event.device}`].filter(Boolean).join(" ");
  return h("li", `event ${event.severity}`,
    h("time", { datetime: event.time, title: event.time }, time(event.time)),
    pill(event.severity, event.severity === "info" ? "" : event.severity),
    h("div", "",
      h("details", { ontoggle: () => fill(raw, codeBlock(json(event, 80))) }, h("summary", "", h("span", "", event.message), h("span", "mono muted", origin)), raw),
      typeof cause === "string" && cause && h("p", "advice muted", sentence(cause)),
      typeof action === "string" && h("p", "advice", h("b", "", "What to do: "), action)));
}
