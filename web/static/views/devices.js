// Each device's health and readings, and what the server found of CUDA and NVML.
import { get, request } from "../lib/api.js";
import { fill, h, keyedList, update } from "../lib/dom.js";
import { feed } from "../lib/feed.js";
import { bytes, count, round, sentence } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { chartSpan, liveChart } from "../parts/chart.js";
import { prose } from "../parts/code.js";
import { notice, pollErrors } from "../parts/notice.js";
import { actionButton, facts, heading, memoryMeter, needs, pill } from "../parts/widgets.js";

/** @typedef {Schema<"DeviceInfo">} Device */
/** @typedef {Schema<"Telemetry">} Reading */

const tones = /** @type {const} */ ({ healthy: "good", degraded: "warning", unhealthy: "critical", lost: "critical" });

/** @type {{label: string, tone: string, format: (value: number) => string, of: (reading: Reading) => {value?: number, limit?: number}, least?: number}[]} */
const gauges = [
  { label: "Use", tone: "accent", format: (value) => `${Math.round(value)}%`, of: (r) => ({ value: r.utilization_percent }), least: 100 },
  { label: "Memory", tone: "teal", format: bytes, of: (r) => ({ value: r.memory_used_bytes, limit: r.memory_total_bytes }) },
  { label: "Temperature", tone: "orange", format: (value) => `${Math.round(value)} °C`, of: (r) => ({ value: r.temperature_celsius }), least: 100 },
  { label: "Power", tone: "good", format: (value) => `${round(value)} W`, of: (r) => ({ value: r.power_watts, limit: r.power_limit_watts }) },
];

/** @type {View} */
export default function devicesView(root, signal) {
  const subtitle = h("span", "", "\u00a0");
  const errors = pollErrors();
  const lacks = h("div", "stack slot");
  const cards = h("div", "stack slot");
  const software = h("section", "card stack slot");
  root.append(heading("Devices", subtitle), errors.element, lacks, cards, software);

  /** The server's own history fills the charts at once. @type {Schema<"Event">[] | undefined} */
  let past;
  /** @type {WeakMap<Element, (device: Device) => void>} */
  const refreshers = new WeakMap();
  const showCards = keyedList(cards, (/** @type {Device} */ device) => device.id, ({ id }) => {
    const readings = (past ?? []).filter((event) => event.device === id).map((event) => /** @type {Reading} */ ({ time: event.time, ...event.data }));
    const { element, refresh } = deviceCard(id, readings, signal, () => reload());
    refreshers.set(element, refresh);
    return element;
  }, (element, device) => refreshers.get(element)?.(device));

  const reload = poll(signal, async () => {
    past ??= (await get("v1/events", { types: "telemetry" })).events;
    const [runtime, { devices }] = await Promise.all([get("v1/runtime"), get("v1/devices")]);
    if (signal.aborted) return;
    showCards(devices.toSorted((a, b) => Number(a.id === "cpu") - Number(b.id === "cpu")));
    const ailing = devices.filter((device) => device.health !== "healthy").length;
    update(subtitle, count(devices.length, "device"), ailing > 0 ? `, of which ${ailing} ${ailing === 1 ? "needs" : "need"} attention` : devices.length > 1 ? ", all healthy" : ", healthy");
    update(lacks, lackNotice(runtime));
    update(software, h("h2", "", "Software"), softwareFacts(runtime));
  }, errors.report);
  feed.addEventListener("change", () => feed.answers || update(subtitle, "Their state is not known, since the server does not answer"), { signal });
}

/** @param {Schema<"Runtime">} runtime */
function lackNotice({ cuda, nvml }) {
  if (!cuda.available) {
    return notice("info",
      h("b", "", "No GPU is in use, so work runs on the CPU"),
      h("p", "", sentence(cuda.unavailable_reason ?? "")),
      h("p", "muted", prose("`tensord doctor` checks the driver and each library, and says how to get what is missing.")));
  }
  return !nvml.available && notice("warning",
    h("b", "", "The GPUs work, but their faults and readings cannot be seen"),
    h("p", "", sentence(nvml.unavailable_reason ?? "")),
    h("p", "muted", prose("A container needs the `utility` capability; elsewhere, `--nvml-library` names the library.")));
}

/** @param {Schema<"Runtime">} runtime */
function softwareFacts({ version, go_version, cpu, cuda, nvml }) {
  const missing = () => h("span", "muted", "not found");
  return facts({
    tensord: version,
    Go: go_version.replace(/^go/, ""),
    "CPU backend": `${cpu.isa}, ${count(cpu.threads, "thread")}`,
    Driver: nvml.driver_version,
    CUDA: cuda.driver_version || missing(),
    NVRTC: cuda.nvrtc.version || missing(),
    cuBLASLt: cuda.cublaslt.version || missing(),
    NVML: nvml.version || missing(),
  });
}

/** @param {string} id @param {Reading[]} readings @param {AbortSignal} signal @param {() => Promise<void>} reload */
function deviceCard(id, readings, signal, reload) {
  const header = h("header", "row");
  const fault = h("div", "slot");
  const errors = h("div", "slot");
  const clear = needs("admin", actionButton("Mark as repaired", errors, async () => {
    /** @type {Device} */
    const { health, reason } = await (await request(`v1/devices/${encodeURIComponent(id)}/clear`, { method: "POST" })).json();
    await reload();
    fill(errors, health === "healthy"
      ? notice("info", h("p", "", "It passed its check, and is back in service."))
      : notice("warning", h("p", "", sentence(`Its past faults are cleared, but it stays ${health} for as long as the cause lasts: ${reason}`))));
  }));
  const charts = gauges.map((gauge) => ({ ...gauge, ...liveChart({ ...gauge, signal }) }));
  const footer = h("footer", "slot");
  const element = h("section", { class: "card stack device", "aria-label": id }, header, fault, errors, h("div", "charts", charts.map((chart) => chart.element)), footer);
  let shownFault = "";

  /** @param {Device} device */
  function refresh({ name, uuid, health, reason, memory, telemetry }) {
    update(header, h("h2", "", name || id), pill(id), pill(health, tones[health]), h("span", "mono muted small", uuid));
    const advice = feed.events.findLast((event) => event.device === id && event.message === reason)?.data.action;
    if (shownFault !== health + reason + advice) {
      shownFault = health + reason + advice;
      fill(errors);
      fill(fault, health !== "healthy" && notice(health === "degraded" ? "warning" : "critical",
        h("b", "", sentence(reason ?? health)),
        h("p", "", health === "degraded" ? "It still takes work. " : "It gets no new work. ", typeof advice === "string" && advice),
        h("div", "row", h("a", { class: "button", href: `#/events/${id}` }, "Show its events"), clear)));
    }

    const secondsOf = (/** @type {Reading} */ reading) => Date.parse(reading.time ?? "") / 1000;
    if (telemetry.time) readings = [...readings.filter((old) => secondsOf(old) < secondsOf(telemetry) && secondsOf(old) > secondsOf(telemetry) - chartSpan), telemetry];
    for (const chart of charts) {
      const { limit } = chart.of(telemetry);
      chart.element.hidden = readings.every((reading) => chart.of(reading).value === undefined);
      /** @type {import("../parts/chart.js").Sample[]} */
      const samples = readings.map((reading) => [secondsOf(reading), chart.of(reading).value]);
      if (!telemetry.time) samples.push([Date.now() / 1000, undefined]); // a lost device's last figure is not its present one
      chart.show(samples, { limit: limit ?? chart.least, note: limit ? `of ${chart.format(limit)}` : "" });
    }
    const details = readingFacts(telemetry);
    update(footer, memory.limit_bytes !== undefined && memoryMeter("Held by tensord", memory), details.hasChildNodes() && details);
  }
  return { element, refresh };
}

/** @param {Reading} reading */
function readingFacts({ sm_clock_mhz, memory_clock_mhz, pstate, clock_reasons, ecc_corrected, ecc_uncorrected = 0 }) {
  return facts({
    "SM clock": sm_clock_mhz !== undefined && `${round(sm_clock_mhz)} MHz`,
    "Memory clock": memory_clock_mhz !== undefined && `${round(memory_clock_mhz)} MHz`,
    State: pstate !== undefined && `P${pstate}`,
    "Clocks held by": clock_reasons?.join(", "),
    "ECC errors": ecc_corrected !== undefined && [`${round(ecc_corrected)} corrected, `, h("span", ecc_uncorrected > 0 ? "critical toned" : "", `${round(ecc_uncorrected)} uncorrected`)],
  });
}
