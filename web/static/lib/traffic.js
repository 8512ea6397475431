// Each model's traffic, as rates between readings of the server's counters.
import { get, request } from "./api.js";

const keptSeconds = 300;

/**
 * @typedef {object} Traffic
 * @property {number} answered
 * @property {number} failed
 * @property {number} nanos The time of those that were answered.
 * @property {Map<number, number>} batches The runs of each batch size.
 * @property {Map<string, number>} memory The bytes of weights on each device.
 * @property {{seconds: number, rate: number, micros?: number}[]} history Oldest first.
 */

/** @returns {Traffic} */
const none = () => ({ answered: 0, failed: 0, nanos: 0, batches: new Map(), memory: new Map(), history: [] });

/** @type {Map<string, Traffic>} */
let latest = new Map();
let readAt = 0;

/** The sum over a model's versions. @param {string} name */
export const trafficOf = (name) => latest.get(name) ?? none();

export async function readTraffic() {
  const [{ model_stats }, metrics] = await Promise.all([get("v2/models/stats"), request("metrics").then((response) => response.text())]);
  const seconds = Date.now() / 1000;
  const next = new Map(model_stats.map(({ name }) => [name, none()]));
  for (const { name, inference_stats: { success, fail }, batch_stats } of model_stats) {
    const traffic = next.get(name) ?? none();
    traffic.answered += success.count;
    traffic.failed += fail.count;
    traffic.nanos += success.ns;
    for (const { batch_size, compute_infer } of batch_stats) add(traffic.batches, batch_size, compute_infer.count);
  }
  for (const [, device, name, size] of metrics.matchAll(/^tensord_model_memory_bytes\{device="(.*?)",model="(.*?)",.*\} (\S+)$/gm)) {
    add((next.get(name) ?? none()).memory, device, Number(size));
  }
  for (const [name, traffic] of next) {
    const before = latest.get(name);
    if (!before) continue;
    traffic.history = before.history.filter((sample) => sample.seconds > seconds - keptSeconds);
    const [answered, failed] = [traffic.answered - before.answered, traffic.failed - before.failed];
    if (answered < 0 || failed < 0) continue; // the counters began anew, with the model or the server
    traffic.history.push({ seconds, rate: (answered + failed) / (seconds - readAt), micros: answered > 0 ? (traffic.nanos - before.nanos) / answered / 1e3 : undefined });
  }
  latest = next;
  readAt = seconds;
}

/** @template Key @param {Map<Key, number>} sums @param {Key} key @param {number} amount */
const add = (sums, key, amount) => sums.set(key, (sums.get(key) ?? 0) + amount);
