// Failed runs across jobs: each job's latest on the front page, and all of them on a page of their own.

import { address } from "./address.js";
import { h } from "./dom.js";
import { visible } from "./format.js";
import { age, blank, pager, panel } from "./parts.js";
import { newerButton, runList } from "./runs.js";

export function recentFailures(view) {
  const { failures, lag } = view;
  if (!failures?.history.length) return null;
  const all = h("a", { class: "aside", href: address({ page: "failures" }) }, "All failures");
  return panel("failures", "Recent failures", [age(lag.failures), newerButton(failures), all], runList(view, "failures", { withJob: true }));
}

export function failuresPage(view) {
  const { page, refusal } = view;
  let body = blank("Loading…");
  if (refusal) body = blank("The failures could not be listed", visible(refusal.message));
  else if (page?.history.length) body = runList(view, "page", { withJob: true });
  else if (page) body = blank("No failures on record");
  return h(
    "section",
    { "data-key": "failures", "aria-label": "Failures" },
    h("h1", { tabindex: -1 }, "Failures"),
    h("div", { class: "heading" }, h("p", { class: "lead" }, "Failed runs and sends, and missed ticks, of all jobs, newest first. Open one for its story."), newerButton(page)),
    h("div", { class: "panel", "aria-busy": view.pending && !refusal, "data-key": "rows" }, body),
    pager(view, "failures", "before", page?.nextBefore, ["Newest", "Newer", "Older"]),
  );
}
