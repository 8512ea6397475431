const storageName = "tensord.key";

/** The API key of this tab. It sends "change" when the server asks for one, and when one is given. */
class Key extends EventTarget {
  value = sessionStorage.getItem(storageName) ?? "";
  wanted = false;

  /** A header holds bytes, so the key goes as UTF-8. */
  get #bytes() {
    return String.fromCharCode(...new TextEncoder().encode(this.value));
  }

  /** @returns {Record<string, string>} */
  get headers() {
    return this.value ? { Authorization: `Bearer ${this.#bytes}` } : {};
  }

  /** A WebSocket takes no headers. */
  get subprotocols() {
    const encoded = btoa(this.#bytes).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
    return this.value ? ["bearer", `base64url.${encoded}`] : [];
  }

  /** @param {string} value */
  set(value) {
    sessionStorage.setItem(storageName, value);
    this.value = value;
    this.wanted = false;
    this.dispatchEvent(new Event("change"));
  }

  /** Reloading also drops all that was read with the key. */
  forget() {
    sessionStorage.removeItem(storageName);
    location.reload();
  }

  /**
   * Resolves once there is a new key to try.
   * @param {string} refused The key that got a 401.
   */
  async replace(refused) {
    if (refused === this.value && !this.wanted) {
      this.wanted = true;
      this.dispatchEvent(new Event("change"));
    }
    while (this.wanted) await new Promise((resolve) => this.addEventListener("change", resolve, { once: true }));
  }
}

export const apiKey = new Key();
