/** The client for Node, whose fetch copies a body and passes it through web streams. Its own HTTP module sends a tensor from where it lies. */
import http from "node:http";
import https from "node:https";

import { connect as connectOver } from "./client.js";
import { joined, type Transport } from "./tensors.js";

export * from "./client.js";

const overNode: Transport = (method, url, headers, parts) =>
  new Promise((resolve, reject) => {
    const length = parts.reduce((size, part) => size + part.length, 0);
    const request = (url.startsWith("https:") ? https : http).request(url, { method, headers: { ...headers, "Content-Length": length } });
    request.on("error", reject).on("response", (response) => {
      const chunks: Uint8Array[] = [];
      response.on("error", reject).on("data", (chunk) => chunks.push(chunk));
      response.on("end", () => {
        const answered = new Headers();
        for (const [name, value] of Object.entries(response.headers)) answered.set(name, String(value));
        resolve({ status: response.statusCode ?? 0, headers: answered, body: joined(chunks).buffer });
      });
    });
    for (const part of parts) request.write(part);
    request.end();
  });

/** As that of client.ts. A tensor's data must not change until its call has ended. */
export function connect(baseUrl: string, apiKey?: string) {
  return connectOver(baseUrl, apiKey, overNode);
}
