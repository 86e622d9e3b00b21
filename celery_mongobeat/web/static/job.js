// One job's page.

import { h } from "./dom.js";
import { duration, exact, moment, number, plural, visible, wallClock } from "./format.js";
import { alertCard, badge, blank, faint, name, nextRun, section, table, tone, when } from "./parts.js";
import { plot } from "./plot.js";

const HISTORY_AT_FIRST = 15;
const STATES = {
  paused: "Paused. No tick is sent, and those of the paused time are not made up.",
  orphaned: "No live node declares this job, so its ticks are not sent.",
  overdue: "A tick has been due for over a minute and is not sent. Check the nodes and the broker.",
};

export function jobPage(view) {
  const { page: job, refusal, now } = view;
  const back = h("a", { class: "back", href: view.listAddress }, "← All jobs");
  if (refusal || !job) {
    const body = refusal ? blank("This job cannot be shown", visible(refusal.message)) : blank("Loading…");
    return [back, h("div", { class: "panel", "data-key": "absent" }, body)];
  }
  const panel = (key, title, aside, body) => section(key, title, aside, h("div", { class: "panel" }, body));
  return [
    back,
    heading(job, view),
    figures(job, now),
    h(
      "div",
      { class: "columns", "data-key": "columns" },
      panel("plot", "Durations", null, plot(job.history)),
      h(
        "aside",
        null,
        panel("coming", "Coming ticks", faint(job.timezone), coming(job, now)),
        panel("lease", "Lease", null, lease(job, now)),
        panel("definition", "Definition", null, definition(job)),
      ),
      history(job, view),
    ),
  ];
}

function heading(job, { notice, busy, outage, now }) {
  // Not `disabled`, which would drop the keyboard's focus.
  const button = (action, label, key) =>
    h("button", { "data-key": key, "data-action": action, "aria-disabled": Boolean(busy || outage) }, label);
  const buttons = job.source !== "lease" && [
    job.paused ? button("resume", "Resume", "toggle") : button("pause", "Pause", "toggle"),
    button("run-now", "Run now", "run"),
  ];
  const error = job.error ?? job.lastError;
  const cards = [
    STATES[job.state] && alertCard("state", tone(job.state), STATES[job.state]),
    error && alertCard("error", "bad", job.error ? "This job is invalid" : "Last error", h("pre", null, error)),
    unsent(job, now),
  ];
  return h(
    "section",
    { "data-key": "heading" },
    h(
      "div",
      { class: "job-heading" },
      h("h1", { tabindex: -1 }, name(job.name)),
      badge(job.state),
      h("p", { class: "lead" }, job.task && [name(job.task), " · "], h("code", null, visible(job.schedule ?? ""))),
      h("div", { class: "buttons" }, buttons),
    ),
    h("p", { class: `notice ${notice?.tone ?? ""}`, role: "status", "data-key": "notice" }, notice?.text),
    h("ul", { class: "alerts" }, cards),
  );
}

// Every tick is pending for a moment, which is no news.
function unsent(job, now) {
  const waiting = job.pending.filter((send) => send.error || now - Date.parse(send.tick) > 5000);
  if (!waiting.length) return null;
  const count = waiting.reduce((sum, send) => sum + send.count, 0);
  const error = waiting.find((send) => send.error)?.error;
  return alertCard("pending", "warn", `${plural(count, "run")} waiting to be sent`, error && h("pre", null, error));
}

function facts(kind, pairs) {
  const shown = pairs.filter(([, value]) => value !== null);
  return h(
    "dl",
    { class: kind },
    shown.map(([label, value]) => h("div", { "data-key": label }, h("dt", null, label), h("dd", null, value))),
  );
}

function figures(job, now) {
  return facts("figures panel", [
    ["Next run", nextRun(job, now)],
    ["Last success", when(job.lastSuccess, now)],
    ["Runs", number(job.runCount)],
    ["Failed", number(job.failCount)],
    ["Skipped", number(job.skippedCount)],
    ["Missed", number(job.missedCount)],
  ]);
}

function coming(job, now) {
  if (!job.coming.length) return blank("None that are known");
  return h(
    "ol",
    { class: "ticks" },
    job.coming.map((tick) => h("li", null, h("span", null, wallClock(tick.local)), faint(nextRun({ ...job, nextRun: tick.at }, now)))),
  );
}

function lease({ lease: held, leaseSeconds }, now) {
  const length = ["Length", duration(leaseSeconds * 1000)];
  if (!held) return facts("facts", [["Holder", faint("nobody")], length]);
  return facts("facts", [
    ["Holder", [name(held.worker), held.aborting && " (told to abort)"]],
    ["Acquired", when(held.acquiredAt, now)],
    ["Expires", when(held.expiresAt, now)],
    ["Token", String(held.token)],
    length,
  ]);
}

function definition(job) {
  const seconds = (value) => value && duration(value * 1000);
  return facts("facts", [
    ["Source", job.source],
    ["Defined by", job.definer && name(job.definer)],
    ["Overlap", job.overlap],
    ["Catch-up", job.catchup],
    ["Deadline", seconds(job.deadline)],
    ["Jitter", seconds(job.jitter)],
    ["Max hold", seconds(job.maxHold)],
    ["Starts", job.startAt && exact(job.startAt)],
    ["Ends", job.endAt && exact(job.endAt)],
  ]);
}

function history(job, { expanded }) {
  const entries = expanded ? job.history : job.history.slice(0, HISTORY_AT_FIRST);
  const rows = entries.map((entry) => {
    const time = entry.tick ?? entry.at;
    const notes = [
      entry.count > 1 && `${plural(entry.count, "tick")} from ${moment(entry.firstTick)}`,
      entry.trigger !== "schedule" && entry.trigger,
      entry.retries > 0 && `retry ${entry.retries}`,
      entry.reason,
      entry.worker,
      entry.error && entry.taskId,
    ];
    return {
      key: `${entry.at} ${entry.taskId ?? entry.status}`,
      cells: [
        h("time", { datetime: time, title: exact(time) }, moment(time)),
        badge(entry.status),
        entry.durationMs === null ? null : duration(entry.durationMs),
        [entry.error && h("pre", null, entry.error), h("small", null, visible(notes.filter(Boolean).join(" · ")))],
      ],
    };
  });
  const body = rows.length ? table("history", ["Tick", "Outcome", "Took", "Details"], rows) : blank("No runs yet");
  const label = expanded ? "Show fewer" : `Show the last ${job.history.length}`;
  const more = job.history.length > HISTORY_AT_FIRST &&
    h("div", { class: "buttons", "data-key": "more" }, h("button", { "data-action": "expand" }, label));
  return section("history", "History", null, h("div", { class: "panel" }, body), more);
}
