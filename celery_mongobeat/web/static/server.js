// Talks to the server. Every address is relative, so the dashboard works under any prefix.

const EVERY_HIDDEN = 15000;
const LIVE_SLACK = 5000;
const LIVE_HIDDEN = 90000; // A browser may run a hidden tab's timers only once a minute.
const REST = 4;
const LONGEST_REST = 30000;
const PATIENCE = 30000;
const REMEMBERED = 8;

export class Problem extends Error {
  // A status of 0 means that the server did not answer. `field`, `problem` and `conflict` are for a form.
  constructor(status, message, { field, problem, conflict, loginUrl } = {}) {
    super(message.replace(/^./, (first) => first.toUpperCase()));
    Object.assign(this, { status, field, detail: problem, conflict, loginUrl });
    this.isDenial = status === 401 || status === 403;
    this.isOutage = status === 0 || status >= 500;
  }
}

export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));
export const dataPath = (route, values = {}) => `_data/${route}?${query(values)}`;

// `body` is an object, or JSON text.
export async function call(method, path, { headers, body, patience = PATIENCE } = {}) {
  let response, answer;
  try {
    response = await fetch(path, {
      method,
      headers: { "X-Mongobeat": "1", ...(body && { "Content-Type": "application/json" }), ...headers },
      body: typeof body === "object" ? JSON.stringify(body) : body,
      signal: AbortSignal.timeout(patience),
    });
    answer = await response.json();
  } catch {
    if (response?.status === 413) throw new Problem(413, "that is too large to send");
    // Whatever answers in something other than JSON is a proxy, with nothing behind it.
    throw new Problem(0, "the dashboard's server does not answer");
  }
  if (response.ok) return answer;
  throw new Problem(response.status, String(answer?.error ?? response.statusText), answer ?? {});
}

// One address, read again and again. It keeps its last good answer through an outage.
export class Feed {
  path = null;
  data = null;
  problem = null;
  pending = false; // Whether `data` belongs to an earlier address.
  asOf = 0; // When `data` was true, at the latest.
  heldAt = null; // The cursor of the newest history entry to ask for.
  #answers = new Map(); // The last few, so that Back shows the same rows at once.
  #turn = 0;
  #timer = null;
  #lastTook = 0;

  constructor(changed, { every = 2000, patience } = {}) {
    Object.assign(this, { changed, every, patience });
  }

  // How old the data is, if it is too old to be called live. A hidden tab is asked less often, and judged so.
  get lag() {
    const age = Date.now() - this.asOf;
    return this.data && age > (document.hidden ? LIVE_HIDDEN : this.every + LIVE_SLACK) ? age : 0;
  }

  follow(path, { keep = false, recall = true } = {}) {
    if (path === this.path) return;
    const known = recall && this.#answers.get(path);
    const pending = path !== null && !known;
    Object.assign(this, { path, data: keep ? this.data : null, problem: null, pending, heldAt: null }, known);
    this.refresh();
  }

  holdAt(cursor) {
    if (cursor === this.heldAt) return;
    this.heldAt = cursor;
    this.refresh();
  }

  forget() {
    this.#answers.clear();
    this.data = null;
  }

  async refresh() {
    const turn = ++this.#turn;
    clearTimeout(this.#timer);
    if (this.path === null) return;
    const start = Date.now();
    const path = this.heldAt ? `${this.path}&${query({ upto: this.heldAt })}` : this.path;
    // An answer that several pages share says how old it is.
    const news = await call("GET", path, { patience: this.patience }).then(
      (data) => ({ data, problem: null, pending: false, readAt: Date.now(), asOf: start - (data.ageMs ?? 0) }),
      (problem) => ({ problem }),
    );
    if (turn !== this.#turn) return; // A later request has taken over.
    Object.assign(this, news);
    this.#answers.delete(this.path);
    if (news.data) this.#answers.set(this.path, news);
    if (this.#answers.size > REMEMBERED) this.#answers.delete(this.#answers.keys().next().value);
    const delay = Math.max(document.hidden ? EVERY_HIDDEN : this.every, this.#rest(this.problem ? 0 : Date.now() - start));
    if (!this.problem?.isDenial) this.#timer = setTimeout(() => this.refresh(), delay);
    this.changed();
  }

  // A query that is slow twice in a row is asked less often. One slow answer only shows a short outage.
  #rest(took) {
    const usual = Math.min(took, this.#lastTook);
    this.#lastTook = took;
    return Math.min(REST * usual, LONGEST_REST);
  }
}
