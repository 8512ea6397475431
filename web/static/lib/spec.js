// Reads openapi.yaml into the operations that the reference shows.
import { request } from "./api.js";

/**
 * Any object of the spec. Only the fields that are read are named.
 * @typedef {{
 *   $ref?: string, name?: string, in?: string, description?: string, required?: boolean | string[], example?: unknown,
 *   type?: string, enum?: unknown[], schema?: Part, items?: Part, oneOf?: Part[], anyOf?: Part[],
 *   properties?: Record<string, Part>, additionalProperties?: Part | boolean, content?: Record<string, Part>, headers?: Record<string, Part>,
 * }} Part
 */

/**
 * @typedef {{
 *   method: string, path: string, operationId: string, tags: string[], summary: string, description?: string, "x-role": string,
 *   "x-setup"?: {put: string, body: unknown, header?: string, query?: string},
 *   parameters: Part[], requestBody?: Part, responses: Record<string, Part>,
 * }} Operation
 */

/** @type {Record<string, Record<string, Part>>} */
let components = {};

/** Follows a reference. @param {Part} part @returns {Part} */
export function resolve(part) {
  const [kind, name] = part.$ref?.split("/").slice(-2) ?? [];
  return kind ? resolve(components[kind][name]) : part;
}

/** The example of a parameter or a body, or else that of its schema. @param {Part} [part] */
export const exampleOf = (part) => part?.example ?? (part?.schema && resolve(part.schema).example);

export async function readSpec() {
  const parser = new URL("../js-yaml/js-yaml.esm.min.mjs", import.meta.url).href;
  const [{ load }, text] = await Promise.all([import(parser), request("openapi.yaml").then((response) => response.text())]);
  /** @type {{info: Part, tags: Part[], components: typeof components, paths: Record<string, {parameters?: Part[]} & Record<string, Operation>>}} */
  const spec = load(text);
  components = spec.components;
  const operations = Object.entries(spec.paths).flatMap(([path, { parameters = [], ...methods }]) =>
    Object.entries(methods).map(([method, operation]) =>
      ({ ...operation, path, method: method.toUpperCase(), parameters: [...parameters, ...(operation.parameters ?? [])].map(resolve) })));
  return { info: spec.info, tags: spec.tags, operations };
}
