// Talks to the server. Every address is relative, so the dashboard works under any prefix.

const EVERY = 2000;
const EVERY_HIDDEN = 15000;
const PATIENCE = 20000;

export class Problem extends Error {
  // A status of 0 means that the server did not answer.
  constructor(status, message) {
    super(message.replace(/^./, (first) => first.toUpperCase()));
    this.status = status;
    this.isDenial = status === 401 || status === 403;
    this.isOutage = status === 0 || status >= 500;
  }
}

export async function call(method, path, { headers, patience = PATIENCE } = {}) {
  let response, body;
  try {
    response = await fetch(path, {
      method,
      headers: { "X-Mongobeat": "1", ...headers },
      signal: AbortSignal.timeout(patience),
    });
    body = await response.json();
  } catch {
    // Whatever answers in something other than JSON is a proxy, with nothing behind it.
    throw new Problem(0, "the dashboard's server does not answer");
  }
  if (!response.ok) throw new Problem(response.status, String(body?.error ?? response.statusText));
  return body;
}

// One address, read again and again. It keeps its last good answer through an outage.
export class Feed {
  path = null;
  data = null;
  problem = null;
  pending = false; // Whether `data` belongs to an earlier address.
  #turn = 0;
  #timer = null;

  constructor(changed, patience) {
    this.changed = changed;
    this.patience = patience;
  }

  follow(path, { keep = false } = {}) {
    if (path === this.path) return;
    Object.assign(this, { path, data: keep ? this.data : null, problem: null, pending: path !== null });
    this.refresh();
  }

  async refresh() {
    const turn = ++this.#turn;
    clearTimeout(this.#timer);
    if (this.path === null) return;
    const start = performance.now();
    const news = await call("GET", this.path, { patience: this.patience }).then(
      (data) => ({ data, problem: null, pending: false, readAt: Date.now() }),
      (problem) => ({ problem }),
    );
    if (turn !== this.#turn) return; // A later request has taken over.
    Object.assign(this, news);
    // A slow query is asked less often.
    const rest = this.problem ? 0 : Math.min(8 * (performance.now() - start), EVERY_HIDDEN);
    const delay = document.hidden ? EVERY_HIDDEN : Math.max(EVERY, rest);
    if (!this.problem?.isDenial) this.#timer = setTimeout(() => this.refresh(), delay);
    this.changed();
  }
}
