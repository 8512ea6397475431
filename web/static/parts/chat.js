// A conversation with a model that generates, or a text for it to continue.
import { fill, h } from "../lib/dom.js";
import { json } from "../lib/format.js";
import { trial } from "./trial.js";
import { field, textArea } from "./widgets.js";

const mostTokens = 256;

/** @param {Schema<"ModelInfo">} model @param {AbortSignal} signal */
export function chatTrial({ name: model, task }, signal) {
  /** @type {{role: string, content: string}[]} */
  let messages = [];
  const transcript = h("div", "stack slot transcript");
  const text = textArea(task?.chat ? "Why is the sky blue?" : "Once upon a time");
  const restart = h("button", { type: "button", hidden: true, onclick: forget }, "Start a new chat");
  // Half of a small context is left for the prompt.
  const settings = { model, stream: true, max_tokens: Math.min(mostTokens, Math.floor((task?.max_tokens ?? Infinity) / 2)) };

  function forget() {
    messages = [];
    restart.hidden = true;
    fill(transcript);
  }

  const form = trial({
    fields: [transcript, h("div", "row", restart), field(task?.chat ? "Your message" : "The start of a text", text)],
    verb: task?.chat ? "Send" : "Continue",
    call: () => (task?.chat
      ? { path: "v1/chat/completions", body: json({ ...settings, messages: [...messages, { role: "user", content: text.value }] }, 80) }
      : { path: "v1/completions", body: json({ ...settings, prompt: text.value }, 80) }),
    async show(response, into, body) {
      const sent = JSON.parse(String(body));
      const reply = { role: "assistant", content: "" };
      const bubble = h("p", "message assistant");
      if (task?.chat) {
        messages = [...sent.messages, reply];
        transcript.append(h("p", "message user", sent.messages.at(-1).content), bubble);
        text.value = "";
        restart.hidden = false;
      } else {
        fill(bubble, h("span", "muted", sent.prompt));
        fill(into, bubble);
      }
      for await (const { choices: [choice], error } of serverSentEvents(response)) {
        if (error) throw new Error(error.message);
        const piece = choice?.delta?.content ?? choice?.text ?? "";
        reply.content += piece;
        bubble.append(piece);
        transcript.scrollTop = transcript.scrollHeight;
        if (choice?.finish_reason === "length") fill(into, !task?.chat && bubble, h("p", "muted small", `It was stopped at ${settings.max_tokens} tokens.`));
      }
    },
    signal,
  });
  text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !task?.chat) return;
    event.preventDefault();
    form.requestSubmit();
  });
  return form;
}

/** EventSource cannot POST. @param {Response} response */
async function* serverSentEvents(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; reader; ) {
    const { value } = await reader.read();
    if (value === undefined) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data: {")) yield { choices: [], ...JSON.parse(line.slice("data: ".length)) };
  }
}
