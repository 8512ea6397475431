// The API reference. #/api/OPERATION opens that operation.
import { curl } from "../lib/curl.js";
import { fill, h } from "../lib/dom.js";
import { json } from "../lib/format.js";
import { apiKey } from "../lib/key.js";
import { exampleOf, readSpec, resolve } from "../lib/spec.js";
import { codeBlock, prose } from "../parts/code.js";
import { empty, problem } from "../parts/notice.js";
import { heading, pill, search } from "../parts/widgets.js";

/** @typedef {import("../lib/spec.js").Part} Part */
/** @typedef {import("../lib/spec.js").Operation} Operation */

/** @type {Record<string, Parameters<typeof pill>[1]>} */
const tones = { GET: "info", POST: "good", PUT: "warning", DELETE: "critical" };

const exampleWidth = 66;

/** @type {View} */
export default function referenceView(root) {
  const body = h("div", "stack");
  const filter = search("Search the routes", applyFilter);
  const nothing = h("div", { class: "card", hidden: true }, empty("api", "No route matches"));
  root.append(heading("API", ["Every route, from ", h("a", { href: "openapi.yaml", download: "openapi.yaml" }, "openapi.yaml"), "."], filter), body, nothing);

  /** @type {Map<HTMLElement, string>} */
  const searched = new Map();
  /** @param {Operation} operation */
  function listed(operation) {
    const row = operationRow(operation);
    searched.set(row, textOf(operation));
    return row;
  }

  function applyFilter() {
    const words = filter.value.toLowerCase().split(/\s+/);
    for (const [row, text] of searched) row.hidden = !words.every((word) => text.includes(word));
    for (const section of body.querySelectorAll("section")) section.hidden = !section.querySelector(".operation:not([hidden])");
    nothing.hidden = body.querySelector("section:not([hidden])") !== null;
  }

  const drawn = readSpec().then(({ info, tags, operations }) => fill(body,
    h("p", "muted", prose(info.description?.split("\n\n").at(-1))),
    tags.map(({ name = "", description }) => h("section", "card list",
      h("header", "", h("h2", "", name), h("p", "muted", description)),
      operations.filter((operation) => operation.tags.includes(name)).map(listed))),
  ), (error) => fill(body, problem(error))).then(applyFilter);

  return async (id) => {
    await drawn;
    const row = document.getElementById(`operation-${id}`);
    row?.setAttribute("open", "");
    row?.scrollIntoView();
  };
}

/** What a search looks through: the route, its parameters, and its body's forms and fields. @param {Operation} operation */
function textOf({ method, path, summary, description, parameters, requestBody }) {
  const content = Object.entries(requestBody?.content ?? {});
  const fields = content.flatMap(([, { schema }]) => Object.entries((schema && resolve(schema).properties) ?? {}).map(([name, part]) => ({ ...part, name })));
  const members = [...parameters, ...fields].map((part) => [part.name, part.description, resolve(part.schema ?? part).enum]);
  return [method, path, summary, description, content.map(([type]) => type), members].join(" ").toLowerCase();
}

/** A details element whose content is built when it first opens. @param {Child} summary @param {() => Node} content */
function folded(summary, content, attributes = {}) {
  const element = h("details", attributes, h("summary", "", summary));
  element.addEventListener("toggle", () => element.append(content()), { once: true });
  return element;
}

/** @param {Operation} operation */
function operationRow(operation) {
  const { method, path, summary, operationId } = operation;
  return folded([pill(method, tones[method]), " ", h("span", "mono", path), " ", h("span", "muted", summary)],
    () => h("div", "", usage(operation), example(operation)), { class: "operation", id: `operation-${operationId}` });
}

/** @param {Operation} operation */
function usage({ description: text, "x-role": role, parameters, requestBody, responses }) {
  const group = (/** @type {string} */ title, /** @type {Child[]} */ members) => members.length > 0 && [h("h3", "", title), h("div", "members", members)];
  const body = requestBody?.content?.["application/json"]?.schema;
  return h("div", "stack",
    text && h("p", "", prose(text)),
    h("p", "muted", role === "none" ? "It needs no key." : prose(`Where the server has keys, it needs the role \`${role}\`.`)),
    group("Parameters", parameters.map((p) => member(p.name ?? "", p.schema, p.description, p.required ? `${p.in}, required` : p.in))),
    group(`Body: ${Object.keys(requestBody?.content ?? {}).join(", ")}`, body ? membersOf(body) : []),
    group("Answers", Object.entries(responses).map(([status, reference]) => {
      const { content = {}, headers = {}, description: meaning } = resolve(reference);
      const headerRows = () => Object.entries(headers).map(([name, header]) => member(name, resolve(header).schema, resolve(header).description, "header"));
      return member(status === "default" ? "4xx, 5xx" : status, content["application/json"]?.schema, meaning, "", headerRows());
    })));
}

/**
 * One parameter, field or answer. It opens if its schema has members of its own.
 * @param {string} name
 * @param {Part | undefined} schema
 * @param {string} [text]
 * @param {string} [note]
 * @param {Child[]} [extra]
 */
function member(name, schema, text, note, extra = []) {
  const { description: general, enum: choices } = schema ? resolve(innermost(schema)) : /** @type {Part} */ ({});
  const line = [
    name && h("b", "mono", name), schema && h("span", "mono muted", typeName(schema)), note && h("span", "muted small", note),
    (text ?? general) && h("p", "muted", prose(text ?? general)),
    choices && h("p", "", choices.map((choice) => [h("code", "", String(choice)), " "])),
  ];
  if (!(schema && hasMembers(schema)) && extra.length === 0) return h("div", "", line);
  return folded(line, () => h("div", "members", schema && membersOf(schema), extra));
}

/** The schema of the elements of an array or a map, however deep. @param {Part} schema @returns {Part} */
function innermost(schema) {
  const inner = schema.items ?? (typeof schema.additionalProperties === "object" && schema.additionalProperties);
  return inner ? innermost(inner) : schema;
}

/** @param {Part} schema */
function hasMembers(schema) {
  const { properties, oneOf, anyOf } = resolve(innermost(resolve(schema)));
  return Boolean(properties ?? oneOf ?? anyOf);
}

/** @param {Part} schema @returns {Child[]} */
function membersOf(schema) {
  const { properties = {}, required, oneOf, anyOf } = resolve(innermost(resolve(schema)));
  return [
    ...Object.entries(properties).map(([name, field]) => member(name, field, field.description, Array.isArray(required) && required.includes(name) ? "required" : "")),
    ...(oneOf ?? anyOf ?? []).map((choice) => member("", choice)),
  ];
}

/** @param {Part} schema @returns {string} */
function typeName(schema) {
  if (schema.$ref) return resolve(schema).type === "string" ? "string" : schema.$ref.replace(/.*\//, "");
  if (schema.items) return `${typeName(schema.items)}[]`;
  return typeof schema.additionalProperties === "object" ? `{name: ${typeName(schema.additionalProperties)}}` : schema.type ?? "any";
}

/** @param {Operation} operation */
function example({ method, path, parameters, requestBody, responses, "x-setup": setup }) {
  const filled = path.replace(/\{(\w+)\}/g, (_, name) => String(exampleOf(parameters.find((p) => p.in === "path" && p.name === name))));
  const sent = exampleOf(requestBody?.content?.["application/json"]);
  const [status, success] = Object.entries(responses).find(([code]) => code.startsWith("2")) ?? [];
  const answer = success && exampleOf(Object.values(resolve(success).content ?? {})[0]);
  const address = `.${filled}${setup?.query ? `?${setup.query}` : ""}`;
  const commands = [
    setup && curl("PUT", `.${setup.put}`, json(setup.body, exampleWidth), setup.header),
    curl(method, address, sent === undefined ? undefined : json(sent, exampleWidth)),
  ];
  if (!success) return h("div", "stack", h("h3", "", "Address"), h("p", "mono", new URL(address, location.href).href.replace("http", "ws")));
  return h("div", "stack",
    h("h3", "", "Example"),
    apiKey.needed && h("p", "muted", prose(`It takes the key from the variable \`TENSORD_API_KEY\`${setup?.put.includes("models") ? ", and its first command needs the role `admin`" : ""}.`)),
    codeBlock(commands.filter(Boolean).join("\n")),
    answer !== undefined && [h("h3", "", `Answer ${status}`), codeBlock(typeof answer === "string" ? answer : json(answer, exampleWidth))]);
}
