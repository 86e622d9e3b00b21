// What came of an action, for as long as that is true.

import { h } from "./dom.js";
import { visibleLines } from "./format.js";
import { redraw, state } from "./state.js";

const SHOWN_MS = 8000;

// It goes as soon as `holds(view)` is false, and after a few seconds unless it `lasts`.
export function notify(text, { tone = "good", holds = () => true, lasts = false } = {}) {
  state.notice = { text, tone, holds, until: lasts ? Infinity : Date.now() + SHOWN_MS };
  redraw();
}

// For an action that has no form on the screen to show its failure. It stays until someone dismisses it.
export function notifyFailure(action, problem) {
  const outcome = problem.isOutage ? "may or may not have been done" : "was not done";
  notify(`“${action}” ${outcome}. ${visibleLines(problem.message)}`, { tone: "bad", lasts: true });
}

export function dismissNotice() {
  state.notice = null;
  redraw();
}

export function noticeBar(view) {
  if (state.notice && (Date.now() > state.notice.until || !state.notice.holds(view))) state.notice = null;
  const { tone = "", text } = state.notice ?? {};
  const dismiss = tone === "bad" && h("button", { "data-action": "dismiss-notice" }, "Dismiss");
  return h("p", { class: `toast ${tone}`, role: "status" }, text, dismiss);
}
