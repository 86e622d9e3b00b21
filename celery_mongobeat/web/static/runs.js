// A list of history entries. Each run opens to tell its story.

import { address } from "./address.js";
import { h } from "./dom.js";
import { duration, exact, moment, number, plural, visible, visibleLines, withLocalTimes } from "./format.js";
import { rowTabIndex } from "./keys.js";
import { actionButton, badge, facts, faint, isRun, name, verbatim } from "./parts.js";

const LATE_MS = 5000;
const TRIGGERS = { schedule: "Its schedule", manual: "Run now", backfill: "A backfill, or Run again" };
const STEP_WORDS = { sent: "queued", error: "failed", pending: "not sent yet" };

const isUnsent = (entry) => entry.status === "skipped" || entry.status === "missed";

// `feed` names the feed that has the entries. `holding.js` keeps it at the same ones while a run is open.
export function runList(view, feed, { withJob = false } = {}) {
  const { history } = view[feed];
  const entries = withJob ? history : folded(history);
  const runs = entries.filter(isRun);
  const attributes = { class: `runs ${withJob ? "with-job" : ""}`, "data-feed": feed, "data-newest": history[0].cursor };
  return h("ol", attributes, entries.map((entry) => row(view, entry, withJob, rowTabIndex(runs.indexOf(entry)))));
}

export const newerButton = (data) =>
  data?.hasNewer && h("button", { class: "plain newer", "data-action": "show-newest", "data-key": "newer" }, "Show newer entries");

// A row of ticks that were not sent, all for one reason, becomes one entry.
function folded(entries) {
  const result = [];
  for (const entry of entries) {
    const newer = result.at(-1);
    if (newer && isUnsent(entry) && ["status", "reason", "trigger", "by"].every((key) => newer[key] === entry[key])) {
      const sum = { count: newer.count + entry.count, firstTick: entry.firstTick, cursor: entry.cursor };
      result[result.length - 1] = { ...newer, ...sum };
    } else {
      result.push(entry);
    }
  }
  return result;
}

function row(view, entry, withJob, tabindex) {
  const time = entry.tick ?? entry.at;
  const cells = [
    h("time", { datetime: time, title: exact(time) }, moment(time)),
    h("span", { class: "outcome" }, badge(entry.status)),
    withJob
      ? h("strong", { class: "subject" }, name(entry.job))
      : h("span", { class: "took" }, entry.durationMs !== null && !isUnsent(entry) && duration(entry.durationMs)),
    h("span", { class: "gist" }, entry.error && h("code", { class: "error" }, visibleLines(entry.error)), faint(notes(entry))),
  ];
  const body = isRun(entry)
    ? h("details", null, h("summary", { class: "run", tabindex }, cells), story(view, entry, withJob))
    : h("div", { class: "run" }, cells);
  return h("li", { "data-key": entry.cursor }, body);
}

function notes(entry) {
  const late = entry.trigger === "schedule" && Date.parse(entry.startedAt) - Date.parse(entry.tick) > LATE_MS;
  const parts = [
    entry.earlier > 0 && `and ${number(entry.earlier)}${entry.isCut ? " or more" : ""} before`,
    entry.count > 1 && `${plural(entry.count, "tick")} from ${moment(entry.firstTick)}`,
    late && `started ${moment(entry.startedAt)}`,
    entry.trigger !== "schedule" && entry.trigger,
    progress(entry),
    entry.retries > 0 && `retry ${entry.retries}`,
    entry.reason && withLocalTimes(entry.reason),
    entry.by && `by ${entry.by}`,
  ];
  return visibleLines(parts.filter(Boolean).join(" · "));
}

// Such as "7 of 12 steps", or nothing for a run of one task.
function progress({ steps }) {
  const total = Object.values(steps).reduce((sum, count) => sum + count, 0);
  return total > 0 && `${number(steps.ok ?? 0)} of ${plural(total, "step")}`;
}

function stepsByOutcome({ steps, unfollowed }) {
  const counts = Object.entries(steps).map(([status, count]) => `${number(count)} ${STEP_WORDS[status] ?? status}`);
  if (unfollowed) counts.push(`${plural(unfollowed, "task")} sent and not followed`);
  return counts.length > 0 && counts.join(", ");
}

function story(view, entry, withJob) {
  const step = (time, since, word) => {
    const gap = Date.parse(time) - Date.parse(since);
    return time && [exact(time), gap >= 0 && h("small", null, `${duration(gap)} ${word}`)];
  };
  const fromTick = entry.trigger === "backfill" ? null : entry.tick;
  const times = facts("steps", [
    ["First tick", entry.count > 1 && step(entry.firstTick)],
    [entry.count > 1 ? "Last tick" : "Tick", step(entry.tick)],
    ["Sent", step(entry.sentAt, fromTick, "after its tick")],
    ["Started", step(entry.startedAt, entry.sentAt, "after it was sent")],
    ["Ended", step(entry.endedAt, entry.startedAt, "after it started")],
  ]);
  const who = facts("steps", [
    ["Asked for by", [entry.by && [name(entry.by), " · "], TRIGGERS[entry.trigger] ?? "A call of the task"]],
    ["Worker", entry.worker && name(entry.worker)],
    ["Retries", entry.worker && number(entry.retries)],
    ["Node", entry.node && name(entry.node)],
    ["Steps", stepsByOutcome(entry)],
    ["Task id", entry.taskId && h("code", null, visible(entry.taskId))],
    ["Why", entry.reason && visibleLines(withLocalTimes(entry.reason))],
  ]);
  const canRerun = entry.tick && entry.count === 1 && (withJob || view.page.source !== "lease");
  return h(
    "div",
    { class: "story" },
    times,
    who,
    entry.error && !entry.traceback?.includes(entry.error) && verbatim(entry.error, "Error"),
    entry.traceback && verbatim(entry.traceback, "Traceback"),
    entry.error && !view.isAdmin && h("small", null, "Only an admin sees the message and the traceback, since they may quote arguments."),
    h(
      "div",
      { class: "buttons" },
      withJob && h("a", { class: "button", href: address({ job: entry.job }) }, "Open the job"),
      canRerun && actionButton(view, "rerun", "Run again", { job: entry.job, tick: entry.tick }),
      entry.status === "running" && progress(entry) && actionButton(view, "abort", "Abort the run", { job: entry.job, cursor: entry.cursor }),
    ),
  );
}
