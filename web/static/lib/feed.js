// The server's events, followed for as long as the page is open.
import { get } from "./api.js";
import { time } from "./format.js";
import { apiKey } from "./key.js";
import { sleep } from "./poll.js";

const mostEvents = 10_000;
const longestRetry = 5000;
const heartbeat = 2000;
const longestSilence = 5000;

/** It sends "change", at most ten times a second. */
class Feed extends EventTarget {
  /** @type {"connecting" | "live" | "offline"} */
  state = "connecting";
  /** Oldest first. @type {Schema<"Event">[]} */
  events = [];
  /** Each device's health, by its id. @type {Map<string, unknown>} */
  health = new Map();
  /** When the server last answered a heartbeat, or undefined while it does. @type {number | undefined} */
  silentSince;
  #announcing = false;

  get answers() {
    return this.state !== "offline" && this.silentSince === undefined;
  }

  announce() {
    if (this.#announcing) return;
    this.#announcing = true;
    setTimeout(() => {
      this.#announcing = false;
      this.events.splice(0, this.events.length - mostEvents);
      this.dispatchEvent(new Event("change"));
    }, 100);
  }
}

export const feed = new Feed();

/** The seq to resume from. @type {number | undefined} */
let after;
/** When the connection last ended. @type {number | undefined} */
let lostAt;

/** @param {Schema<"Event">} event */
function receive(event) {
  if (event.type === "hello") {
    const devices = /** @type {Schema<"DeviceInfo">[]} */ (event.data.devices);
    feed.health = new Map(devices.map((device) => [device.id, device.health]));
    feed.state = "live";
  } else {
    if (event.type === "health" && event.device) feed.health.set(event.device, event.data.health);
    feed.events.push(event);
    after = event.seq;
  }
  feed.announce();
}

/** A WebSocket hides why its handshake failed, so a plain request goes first: it meets any 401, and brings what was missed. */
async function catchUp() {
  const { gap, events, seq } = await get("v1/events", { after });
  if (gap) receive(gap.data.reason === "unknown_seq" && lostAt ? restart(gap, lostAt) : gap);
  events.forEach(receive);
  after = seq;
  apiKey.setRole((await get("v1/runtime")).role ?? "");
}

/** The page knows when it lost the server, and the reader's time zone. @param {Schema<"Event">} gap @param {number} lost */
function restart(gap, lost) {
  return { ...gap, message: `The server restarted at ${time(String(gap.data.started))}. Any events between ${time(lost)} and then are lost.` };
}

/** A server that hangs keeps its connections open, so only a question shows it. */
async function beat() {
  for (let heard = Date.now(); ; await sleep(heartbeat)) {
    if (document.hidden) continue;
    const answered = await fetch("v2/health/live", { cache: "no-store", signal: AbortSignal.timeout(longestSilence) }).then((response) => response.ok, () => false);
    if (answered) heard = Date.now();
    if (answered === (feed.silentSince === undefined)) continue;
    feed.silentSince = answered ? undefined : heard;
    feed.announce();
  }
}

/** Resolves when the connection has ended. */
function listen() {
  const url = new URL(`v1/events?after=${after}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url, apiKey.subprotocols);
  socket.onmessage = (message) => receive(JSON.parse(message.data));
  return new Promise((resolve) => (socket.onclose = resolve));
}

export async function followEvents() {
  beat();
  for (let retry = 250; ; retry = Math.min(2 * retry, longestRetry)) {
    const answered = await catchUp().then(() => true, () => false);
    if (answered) await listen();
    if (feed.state === "live") {
      retry = 250;
      lostAt = Date.now();
    }
    feed.state = answered ? "connecting" : "offline";
    feed.announce();
    await sleep(retry);
  }
}
