import { h, onSubmit } from "../lib/dom.js";
import { apiKey } from "../lib/key.js";
import { icon } from "../parts/icons.js";

/** The form that stands in for the view while the server wants a key. */
export function keyForm() {
  const input = h("input", { type: "password", name: "key", required: true, autocomplete: "current-password" });
  const refused = h("p", { class: "refused", role: "alert" }, "The server does not know that key.");
  const element = h("form", { class: "card key-form", hidden: true },
    h("div", "emblem", icon("key")),
    h("h1", "", "This server needs an API key"),
    h("p", "muted", "A read key shows its state. A use key also reaches tensors and runs, and an admin key changes models and devices."),
    h("input", { name: "username", value: "tensord", autocomplete: "username", hidden: true }), // for password managers
    h("label", "field", "API key", input),
    refused,
    h("button", "primary", "Continue"),
    h("p", "muted small", "The key is kept until you close this tab."));
  onSubmit(element, () => {
    apiKey.set(input.value.trim());
    input.value = "";
  });

  return {
    element,
    /** @param {boolean} visible */
    setVisible(visible) {
      const appears = visible && element.hidden;
      element.hidden = !visible;
      refused.hidden = !apiKey.value;
      if (appears) input.focus();
    },
  };
}
