const storageName = "tensord.key";
const roles = ["read", "use", "admin"];

/** The API key of this tab. It sends "change" when the server asks for one, when one is given, and when its role is known. */
class Key extends EventTarget {
  value = sessionStorage.getItem(storageName) ?? "";
  wanted = false;
  /** Until the server has said it, nothing is held back. */
  role = "";

  /** Whether the server has keys, as far as the page knows. */
  get needed() {
    return this.wanted || this.value !== "";
  }

  /** @param {string} role */
  allows(role) {
    return !this.role || roles.indexOf(this.role) >= roles.indexOf(role);
  }

  /** @param {string} role */
  setRole(role) {
    this.role = role;
    this.dispatchEvent(new Event("change"));
  }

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
