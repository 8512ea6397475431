// Each model's traffic, as rates between readings of the server's counters.
import { get } from "./api.js";

const keptSeconds = 300;
const storageName = "tensord.latencies";

/**
 * @typedef {object} Traffic
 * @property {number} answered
 * @property {number} failed
 * @property {number} nanos The time of those that were answered.
 * @property {number} [lastMicros] The mean latency of the last reading that had answers.
 * @property {Map<number, number>} batches The runs of each batch size.
 * @property {{seconds: number, rate: number, micros?: number}[]} history Oldest first.
 */

/** @returns {Traffic} */
const none = () => ({ answered: 0, failed: 0, nanos: 0, batches: new Map(), history: [] });

/** @type {Map<string, Traffic>} */
let latest = new Map();
let readAt = 0;
/** The last latencies outlast a reload. @type {Map<string, number | undefined>} */
const saved = new Map(JSON.parse(sessionStorage.getItem(storageName) ?? "[]"));

/** The sum over a model's versions. @param {string} name */
export const trafficOf = (name) => latest.get(name) ?? none();

/** The mean latency of all requests. @param {Traffic} traffic */
export const overallMicros = ({ answered, nanos }) => (answered > 0 ? nanos / answered / 1e3 : undefined);

export async function readTraffic() {
  const { model_stats } = await get("v2/models/stats");
  const seconds = Date.now() / 1000;
  const next = new Map(model_stats.map(({ name }) => [name, none()]));
  for (const { name, inference_stats: { success, fail }, batch_stats } of model_stats) {
    const traffic = next.get(name) ?? none();
    traffic.answered += success.count;
    traffic.failed += fail.count;
    traffic.nanos += success.ns;
    for (const { batch_size: size, compute_infer } of batch_stats) traffic.batches.set(size, (traffic.batches.get(size) ?? 0) + compute_infer.count);
  }
  for (const [name, traffic] of next) {
    const before = latest.get(name);
    if (before) extend(traffic, before, seconds);
    if (traffic.answered > 0) traffic.lastMicros = traffic.history.at(-1)?.micros ?? (before ? before.lastMicros : saved.get(name)) ?? overallMicros(traffic);
  }
  latest = next;
  readAt = seconds;
  sessionStorage.setItem(storageName, JSON.stringify([...next].map(([name, { lastMicros }]) => [name, lastMicros])));
}

/** Gives a reading the history of the one before, and a sample of what happened between them. @param {Traffic} traffic @param {Traffic} before @param {number} seconds */
function extend(traffic, before, seconds) {
  traffic.history = before.history.filter((sample) => sample.seconds > seconds - keptSeconds);
  const [answered, failed] = [traffic.answered - before.answered, traffic.failed - before.failed];
  if (answered < 0 || failed < 0) return; // the counters began anew, with the model or the server
  traffic.history.push({ seconds, rate: (answered + failed) / (seconds - readAt), micros: answered > 0 ? (traffic.nanos - before.nanos) / answered / 1e3 : undefined });
}
