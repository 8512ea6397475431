// The generated file comes from openapi.yaml, so tsc holds the dashboard to the spec.
import type { components } from "../api/typescript/schema.js";
import type UPlot from "uplot";

declare global {
  type Schema<Name extends keyof components["schemas"]> = components["schemas"][Name];

  /** What an element may be given as a child. The falsy ones are left out. */
  type Child = Node | string | false | null | undefined | Child[];

  /** A view fills root, and works until signal aborts. It may return a function that takes the rest of the address. */
  type View = (root: HTMLElement, signal: AbortSignal) => ((item: string, query: URLSearchParams) => void) | void;

  const uPlot: typeof UPlot;
}
