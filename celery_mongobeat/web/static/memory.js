// What must outlast a reload. It is for this tab and this dashboard alone.

const PREFIX = `mongobeat ${location.pathname} `;

export class Memory extends Map {
  #key;
  #most;

  constructor(name, most) {
    super();
    [this.#key, this.#most] = [PREFIX + name, most];
    for (const [key, value] of JSON.parse(sessionStorage.getItem(this.#key)) ?? []) this.set(key, value);
  }

  // A value of undefined is forgotten, and so are the oldest beyond the most.
  keep(key, value) {
    this.delete(key);
    if (value !== undefined) this.set(key, value);
    if (this.size > this.#most) this.delete(this.keys().next().value);
    this.#store();
  }

  clear() {
    super.clear();
    this.#store();
  }

  #store() {
    try {
      sessionStorage.setItem(this.#key, JSON.stringify([...this]));
    } catch {
      sessionStorage.removeItem(this.#key); // It is over the browser's quota. An older copy would mislead.
    }
  }
}
