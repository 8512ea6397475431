// An editor for the body of a run, beside its answer and its plan. #/playground/MODEL?SIZES starts from a run of that model.
import { ApiError, get, request, withQuery } from "../lib/api.js";
import { curl } from "../lib/curl.js";
import { fill, h } from "../lib/dom.js";
import { examples, operatorExample } from "../lib/examples.js";
import { json } from "../lib/format.js";
import { apiKey } from "../lib/key.js";
import { findSizes, runOf } from "../lib/sizes.js";
import { codeBlock, editor } from "../parts/code.js";
import { empty, notice, problem } from "../parts/notice.js";
import { planTargets } from "../parts/plan-lanes.js";
import { planView } from "../parts/plan.js";
import { decision, tensorsOf } from "../parts/run-result.js";
import { heading, needs, precisions, select } from "../parts/widgets.js";

const draftName = "tensord.draft";

/** @type {View} */
export default function playgroundView(root, signal) {
  /** The user's own texts that an example has replaced, newest last. @type {string[]} */
  const replaced = [];
  let lastExample = "";
  /** The request that is shown as curl. @type {"run" | "plan"} */
  let action = "run";
  /** @type {AbortController | undefined} */
  let running;

  const commandTitle = h("summary", "muted");
  const command = h("div");
  const source = editor("The body of the run", edited);
  const starts = new Map(Object.entries(examples));
  const example = select("Example", { "": "Examples", ...Object.fromEntries([...starts.keys()].map((name) => [name, name])) }, () => {
    if (example.value) startFrom(starts.get(example.value));
    example.value = "";
  });
  const restore = h("button", { hidden: true, onclick: restoreText }, "Bring my text back");
  const device = select("Device", { "": "Default device", auto: "auto", cpu: "cpu", cuda: "cuda" }, edited);
  const precision = select("Precision", { ...precisions, "": "Default precision" }, edited);
  const strict = h("input", { type: "checkbox", onchange: edited });
  const progress = h("div", { class: "card row spread running", role: "status", hidden: true }, "Running…", h("button", { onclick: () => running?.abort() }, "Cancel"));
  const result = h("section", { class: "card stack result", "aria-label": "Result", "aria-live": "polite" },
    empty("playground", "Nothing has run yet", h("p", "muted", "Run shows the outputs, which backend ran and why, and the plan with its measured times. Plan runs nothing.")));
  const target = select("Target of the plan", planTargets, plan);
  const drawing = h("div", "stack");
  const planCard = h("section", { class: "card stack", hidden: true }, h("header", "row spread", h("h2", "", "Plan"), target), drawing);
  // A quick run ends between the two clicks of a double click.
  const clicked = (/** @type {MouseEvent} */ event) => event.detail < 2 && run();

  root.append(heading("Playground", "Chain operators and models, and see where and how they ran."),
    h("section", { class: "card stack request", onkeydown },
      h("div", "row spread",
        h("div", "row", example, device, precision, h("label", { class: "row", title: "Wholly on a GPU or not at all" }, strict, "strict"), restore),
        h("div", "row",
          needs("use", h("button", { onclick: plan }, "Plan")),
          needs("use", h("button", { class: "primary", onclick: clicked, "aria-keyshortcuts": "Control+Enter" }, "Run", h("kbd", { "aria-hidden": "true" }, "Ctrl ↵"))))),
      source.element,
      h("details", "", commandTitle, command)),
    progress,
    h("div", "answers", result, planCard));

  // The editor works without this list, and the shell tells of a server that is gone.
  get("v1/ops").then(({ ops }) => {
    const shown = ops.filter((op) => op.example);
    for (const op of shown) starts.set(op.name, operatorExample(op));
    example.append(h("optgroup", { label: "One operator" }, shown.map(({ name, summary }) => h("option", { value: name }, `${name}: ${summary}`))));
  }, () => {});

  /** @param {import("../lib/api.js").Query} [more] */
  function path(more) {
    return withQuery(`v1/${action}`, { device: device.value, precision: precision.value, strict: strict.checked ? "true" : "", arch: action === "plan" ? target.value : "", ...more });
  }

  function edited() {
    fill(commandTitle, action === "run" ? "The same request as curl" : "The plan's request as curl");
    fill(command, codeBlock(curl("POST", path(), source.text)));
    restore.hidden = replaced.length === 0;
    try {
      sessionStorage.setItem(draftName, source.text);
    } catch {
      // A draft too long to keep can still be run.
    }
  }

  /** @param {Schema<"RunRequest"> | undefined} body */
  function startFrom(body) {
    if (source.text !== lastExample) replaced.push(source.text);
    source.text = lastExample = json(body);
  }

  function restoreText() {
    const text = replaced.pop() ?? "";
    if (source.text !== lastExample) replaced.unshift(source.text);
    source.text = text;
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat && apiKey.allows("use")) run();
  }

  /** An error of syntax leads to its place. @param {unknown} error */
  function explain(error) {
    const [, line, column] = /^line (\d+), column (\d+)/.exec(error instanceof ApiError ? error.message : "") ?? [];
    return problem(error, line && h("button", { onclick: () => source.goTo(Number(line), Number(column)) }, "Go there"));
  }

  async function run() {
    if (running) return;
    const { signal: cancelled } = (running = new AbortController());
    action = "run";
    progress.hidden = false;
    result.ariaBusy = "true";
    edited();
    try {
      const response = await request(path({ encoding: "base64", profile: "true" }), { method: "POST", body: source.text, signal: cancelled });
      /** @type {Schema<"RunResult">} */
      const answer = await response.json();
      fill(result, decision(answer.backend, response.headers), tensorsOf(answer));
      target.value = "";
      showPlans(answer.plan && [answer.plan, ...(answer.later_plans ?? [])].map(planView));
    } catch (error) {
      if (cancelled.aborted) fill(result, notice("info", h("p", "", "The run was cancelled. It has stored nothing, unless it had just ended.")));
      else fill(result, error instanceof ApiError && error.backend && decision(error.backend), explain(error));
      showPlans(undefined);
    }
    running = undefined;
    progress.hidden = true;
    result.ariaBusy = null;
    reveal(result);
  }

  async function plan() {
    action = "plan";
    edited();
    try {
      const response = await request(path(), { method: "POST", body: source.text });
      const partial = response.headers.has("X-Plan-Partial") && notice("info", h("p", "", "More plans follow, which depend on what this one computes."));
      showPlans([planView(await response.json()), partial]);
    } catch (error) {
      showPlans(explain(error));
    }
    reveal(planCard);
  }

  /** @param {Child} plans */
  function showPlans(plans) {
    fill(drawing, plans);
    planCard.hidden = !plans;
  }

  lastExample = json(Object.values(examples)[0]);
  source.text = sessionStorage.getItem(draftName) || lastExample;
  return async (name, query) => {
    if (!name) return;
    history.replaceState(null, "", "#/playground"); // or a reload would overwrite the draft
    try {
      const model = await (await request(`v1/models/${encodeURIComponent(name)}`)).json();
      const given = Object.fromEntries([...query].map(([key, size]) => [key, Number(size)]));
      startFrom(runOf(model, query.size > 0 ? given : await findSizes(model, signal)));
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
