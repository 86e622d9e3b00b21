// The pieces that both pages use.

import { h } from "./dom.js";
import { exact, relative, visible } from "./format.js";

const TONES = {
  good: ["ok", "active"],
  bad: ["error", "aborted", "lost", "unconfirmed", "invalid", "failing"],
  warn: ["missed", "overdue", "orphaned"],
  busy: ["running", "retrying"],
  sent: ["sent"],
};
const CHANGES = ["paused", "resumed", "changed", "released", "unregistered"];

export const tone = (status) => Object.keys(TONES).find((each) => TONES[each].includes(status)) ?? "quiet";
export const isRun = (entry) => !CHANGES.includes(entry.status);

export function address(values) {
  return `#${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
}

export const name = (text) => h("bdi", { class: "name" }, visible(text));
export const jobLink = (job) => h("a", { href: address({ job: job.name }), class: "job-link" }, name(job.name));
export const badge = (status) => h("span", { class: `badge ${tone(status)}` }, status);
export const faint = (...children) => h("span", { class: "faint" }, children);

export function when(time, now, otherwise = "–") {
  return time ? h("time", { datetime: time, title: exact(time) }, relative(time, now)) : faint(otherwise);
}

// The last reading is a moment old, so a tick that has just passed has most likely gone out.
export function nextRun(job, now) {
  const passed = now - Date.parse(job.nextRun);
  return job.state === "active" && passed > 0 && passed < 20000 ? "now" : when(job.nextRun, now);
}

export function section(key, title, aside, ...children) {
  return h(
    "section",
    { "data-key": key, "aria-label": title },
    h("div", { class: "heading" }, h("h2", null, title), aside),
    children,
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

export function blank(title, ...children) {
  return h("div", { class: "blank", "data-key": "blank" }, h("strong", null, title), h("p", null, children));
}

export function alertCard(key, kind, title, detail) {
  return h("li", { class: `alert ${kind}`, "data-key": key }, h("div", { class: "title" }, title), detail);
}
