// An editor for the body of a run, beside its answer and its plan. #/playground/MODEL starts from a run of that model.
import { ApiError, get, request, withQuery } from "../lib/api.js";
import { curl } from "../lib/curl.js";
import { fill, h } from "../lib/dom.js";
import { examples, modelExample, operatorExample } from "../lib/examples.js";
import { json } from "../lib/format.js";
import { codeBlock, editor } from "../parts/code.js";
import { empty, notice, problem } from "../parts/notice.js";
import { planTargets } from "../parts/plan-lanes.js";
import { planView } from "../parts/plan.js";
import { decision, tensorsOf } from "../parts/run-result.js";
import { heading, select } from "../parts/widgets.js";

const draftName = "tensord.draft";

/** @type {View} */
export default function playgroundView(root, signal) {
  const command = h("div");
  const source = editor("The body of the run", edited);
  const starts = new Map(Object.entries(examples));
  const example = select("Example", { "": "Examples", ...Object.fromEntries([...starts.keys()].map((name) => [name, name])) }, () => {
    if (example.value) source.text = json(starts.get(example.value));
    example.value = "";
  });
  const device = select("Device", { "": "Default device", auto: "auto", cpu: "cpu", cuda: "cuda" }, edited);
  const precision = select("Precision", { "": "Default precision", exact: "exact", tf32: "tf32", fp16: "fp16", bf16: "bf16" }, edited);
  const strict = h("input", { type: "checkbox", onchange: edited });
  const result = h("section", { class: "card stack result", "aria-label": "Result", "aria-live": "polite" },
    empty("playground", "Nothing has run yet", h("p", "muted", "Run shows the outputs, which backend ran and why, and the plan with its measured times. Plan runs nothing.")));
  const target = select("Target of the plan", planTargets, plan);
  const drawing = h("div", "stack");
  const planCard = h("section", { class: "card stack", hidden: true }, h("header", "row spread", h("h2", "", "Plan"), target), drawing);

  root.append(heading("Playground", "Chain operators and models, and see where and how they ran."),
    h("section", { class: "card stack request", onkeydown },
      h("div", "row spread",
        h("div", "row", example, device, precision, h("label", { class: "row", title: "Wholly on a GPU or not at all" }, strict, "strict")),
        h("div", "row",
          h("button", { onclick: plan }, "Plan"),
          h("button", { class: "primary", onclick: run, "aria-keyshortcuts": "Control+Enter" }, "Run", h("kbd", { "aria-hidden": "true" }, "Ctrl ↵")))),
      source.element,
      h("details", "", h("summary", "muted", "The same request as curl"), command)),
    h("div", "answers", result, planCard));

  // The editor works without this list, and the shell tells of a server that is gone.
  get("v1/ops").then(({ ops }) => {
    const shown = ops.filter((op) => op.example);
    for (const op of shown) starts.set(op.name, operatorExample(op));
    example.append(h("optgroup", { label: "One operator" }, shown.map(({ name, summary }) => h("option", { value: name }, `${name}: ${summary}`))));
  }, () => {});

  const options = () => ({ device: device.value, precision: precision.value, strict: strict.checked ? "true" : "" });

  function edited() {
    fill(command, codeBlock(curl("POST", withQuery("v1/run", options()), source.text)));
    try {
      sessionStorage.setItem(draftName, source.text);
    } catch {
      // A draft too long to keep can still be run.
    }
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
  }

  async function run() {
    if (result.ariaBusy) return;
    result.ariaBusy = "true";
    try {
      const response = await request(withQuery("v1/run", { ...options(), encoding: "base64" }), { method: "POST", body: withProfile(source.text), signal });
      /** @type {Schema<"RunResult">} */
      const answer = await response.json();
      fill(result, decision(answer.backend, response.headers), tensorsOf(answer));
      target.value = "";
      showPlans(answer.plan && [answer.plan, ...(answer.later_plans ?? [])].map(planView));
    } catch (error) {
      fill(result, error instanceof ApiError && error.backend && decision(error.backend), problem(error));
      showPlans(undefined);
    }
    result.ariaBusy = null;
    reveal(result);
  }

  async function plan() {
    try {
      const response = await request(withQuery("v1/plan", { ...options(), arch: target.value }), { method: "POST", body: source.text, signal });
      const partial = response.headers.has("X-Plan-Partial") && notice("info", h("p", "", "More plans follow, which depend on what this one computes."));
      showPlans([planView(await response.json()), partial]);
    } catch (error) {
      showPlans(problem(error));
    }
    reveal(planCard);
  }

  /** @param {Child} plans */
  function showPlans(plans) {
    fill(drawing, plans);
    planCard.hidden = !plans;
  }

  source.text = sessionStorage.getItem(draftName) || json(Object.values(examples)[0]);
  return async (model) => {
    if (!model) return;
    history.replaceState(null, "", "#/playground"); // or a reload would overwrite the draft
    try {
      source.text = json(modelExample(await (await request(`v1/models/${encodeURIComponent(model)}`)).json()));
    } catch (error) {
      fill(result, problem(error));
    }
  };
}

/** Scrolls only if it must, so that the editor stays in sight. @param {HTMLElement} card */
function reveal(card) {
  const leastShown = 160;
  if (card.getBoundingClientRect().top > innerHeight - leastShown) card.scrollIntoView({ block: "nearest" });
}

/** Asks for measured times. The text is not rewritten, since JavaScript would round its large integers. @param {string} text */
function withProfile(text) {
  try {
    const body = JSON.parse(text.replace(/-?\b(NaN|Infinity)\b/g, "0"));
    return "steps" in body && !("profile" in body) ? text.replace(/}\s*$/, ', "profile": true}') : text;
  } catch {
    return text; // the server says what is wrong with it
  }
}
