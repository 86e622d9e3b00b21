// The pieces that several pages use.

import { address, previousCursor } from "./address.js";
import { h } from "./dom.js";
import { exact, offset, relative, span, visible, visibleLines, wallClock } from "./format.js";

export const WAITING = "waiting for a node";

const TONES = {
  good: ["ok", "active"],
  bad: ["error", "aborted", "lost", "unconfirmed", "invalid", "failing"],
  warn: ["missed", "overdue", "orphaned", "stalled", WAITING],
  busy: ["running", "retrying"],
  sent: ["sent"],
};

export const tone = (status) => Object.keys(TONES).find((each) => TONES[each].includes(status)) ?? "quiet";
// Or ticks that were not sent; but no change to the job.
export const isRun = ({ status }) => tone(status) !== "quiet" || status === "skipped";

// With no node live, nobody knows whether the app still declares a job.
export const stateWord = (state, cluster) => (state === "orphaned" && !cluster.nodes.length ? WAITING : state);
export const jobStatus = (job, cluster) =>
  job.state === "active" || job.state === "finished" ? (job.trouble ?? job.state) : stateWord(job.state, cluster);

// Those that Cancel would stop.
export const requestedRuns = (job) =>
  job.pending.filter((send) => send.trigger !== "schedule" && !send.node).reduce((sum, send) => sum + send.count, job.queuedRequests);

export const name = (text) => h("bdi", { class: "name" }, visible(text));
export const jobLink = (job, tabindex) => h("a", { href: address({ job }), class: "job-link", tabindex }, name(job));
// `chosen` has a label on each line. Each link adds its own to those.
export function labelLinks(labels, { label: chosen = "", ...route } = {}, tabindex) {
  return Object.entries(labels).map(([key, value]) => {
    const label = [...new Set([...chosen.split("\n"), `${key}=${value}`])].filter(Boolean).join("\n");
    const attributes = { class: "label", href: address({ ...route, label, after: "" }), "data-section": "jobs", "data-key": key, tabindex };
    return h("a", attributes, name(`${key}=${value}`));
  });
}
export const badge = (status) => h("span", { class: `badge ${tone(status)}` }, status);
export const faint = (...children) => h("span", { class: "faint" }, children);
// For a part of the page whose data is too old to be called live.
export const age = (lag) => lag > 0 && h("span", { class: "age", "data-key": "age" }, `as of ${span(lag)} ago`);
export const verbatim = (text, label) =>
  h("pre", { tabindex: label && 0, role: label && "group", "aria-label": label }, visibleLines(text));

// `aria-disabled` and not `disabled`, which would drop the keyboard's focus.
export function actionButton(view, action, label, data = {}) {
  const attributes = Object.fromEntries(Object.entries({ key: action, ...data }).map(([key, value]) => [`data-${key}`, value]));
  return view.isAdmin && h("button", { ...attributes, "data-action": action, "aria-disabled": Boolean(view.outage) }, label);
}

export function when(time, now, otherwise = "–") {
  return time ? h("time", { datetime: time, title: exact(time) }, relative(time, now)) : faint(otherwise);
}

// The last reading is a moment old, so a tick that has just passed has most likely gone out.
export function nextRun(job, now, tick = job.nextRun ?? job.nextRunAfterPause) {
  const passed = now - Date.parse(tick);
  return job.state === "active" && passed > 0 && passed < 20000 ? "now" : when(tick, now);
}

// With their offsets, so that the hour that repeats at a clock change reads as two.
export function ticks(coming, aside = () => null) {
  const item = (tick) => h("li", null, h("span", null, wallClock(tick.local), " ", faint(offset(tick.local))), aside(tick));
  return h("ol", { class: "ticks" }, coming.map(item));
}

export function section(key, title, aside, ...children) {
  return h(
    "section",
    { "data-key": key, "aria-label": title },
    h("div", { class: "heading" }, h("h2", { tabindex: -1 }, title), aside),
    children,
  );
}

export const panel = (key, title, aside, body) => section(key, title, aside, h("div", { class: "panel" }, body));

export function facts(kind, pairs) {
  const shown = pairs.filter(([, value]) => value !== null && value !== undefined && value !== false);
  return h(
    "dl",
    { class: kind },
    shown.map(([label, value]) => h("div", { "data-key": label }, h("dt", null, label), h("dd", null, value))),
  );
}

// On a phone the rows become grids, which would cost them their meaning without these roles.
export function table(kind, columns, rows) {
  const head = h("tr", { role: "row" }, columns.map((column) => h("th", { role: "columnheader" }, column)));
  const body = rows.map(({ key, cells }) =>
    h(
      "tr",
      { role: "row", "data-key": key },
      cells.map((cell, index) => h("td", { role: "cell", "data-label": columns[index] }, cell)),
    ),
  );
  return h("table", { class: kind, role: "table" }, h("thead", null, head), h("tbody", null, body));
}

export const chip = (key, label, route, isCurrent) =>
  h("a", { "data-key": key, href: address(route), "aria-current": isCurrent }, label);

// `cursor` is the key of the route that pages, and `next` its value for the following page.
export function pager({ route, pending }, sectionKey, cursor, next, [first, previous, following]) {
  const link = (label, value, key) => {
    const attributes = { class: "button", "data-key": label, "data-section": sectionKey, "data-next": key === "n", "aria-keyshortcuts": key };
    return h("a", { ...attributes, href: address({ ...route, [cursor]: value }) }, label);
  };
  const back = route[cursor] ? previousCursor(route) : undefined;
  const links = [
    Boolean(route[cursor]) && back !== "" && link(first, "", back === undefined && "p"),
    back !== undefined && link(previous, back, "p"),
    Boolean(next) && !pending && link(following, next, "n"),
  ];
  return links.some(Boolean) && h("nav", { class: "buttons", "aria-label": "Pages" }, links);
}

export function blank(title, ...children) {
  return h("div", { class: "blank", "data-key": "blank" }, h("strong", null, title), h("p", null, children));
}

export function alertCard(key, kind, title, ...details) {
  return h("li", { class: `alert ${kind}`, "data-key": key }, h("div", { class: "title" }, title), details);
}
