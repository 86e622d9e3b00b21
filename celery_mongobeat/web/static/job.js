// One job's page.

import { address, listAddress } from "./address.js";
import { troubleCard } from "./attention.js";
import { h } from "./dom.js";
import { duration, exact, moment, number, plural, visible, visibleLines, withLocalTimes } from "./format.js";
import {
  actionButton, alertCard, badge, blank, chip, facts, faint, jobLink, jobStatus, labelLinks, name, nextRun, pager, panel, requestedRuns, section,
  ticks, verbatim, when,
} from "./parts.js";
import { plot } from "./plot.js";
import { newerButton, runList } from "./runs.js";

export function jobPage(view) {
  const { page: job, refusal, now } = view;
  const back = h("a", { class: "back", href: listAddress(), "data-back": true }, "← All jobs");
  if (refusal?.status === 404 || !job) {
    const body = refusal ? blank("This job cannot be shown", visible(refusal.message)) : blank("Loading…");
    return [back, h("div", { class: "panel", "data-key": "absent" }, body)];
  }
  return [
    back,
    heading(job, view),
    figures(job, now),
    h(
      "div",
      { class: "columns", "data-key": "columns" },
      panel("plot", "Durations", null, plot(job)),
      h(
        "aside",
        null,
        panel("coming", "Coming ticks", faint(job.timezone), coming(job, now)),
        (job.runsAfter || job.followers.length > 0) && panel("order", "Other jobs", null, neighbours(job)),
        job.lease && panel("lease", "Lease", actionButton(view, "release", "Release", { job: job.name }), lease(job.lease, now)),
        panel("definition", "Definition", null, definition(job, view)),
      ),
      history(job, view),
    ),
  ];
}

function heading(job, view) {
  const { cluster, now } = view;
  const button = (action, label, key = action) => actionButton(view, action, label, { job: job.name, key });
  const isDropped = job.state === "orphaned" && cluster.nodes.length > 0;
  const buttons = job.source !== "lease" && [
    job.paused ? button("resume", "Resume", "toggle") : button("pause", "Pause", "toggle"),
    job.schedule && [button("runNow", "Run now"), !job.isTriggered && button("backfill", "Backfill")],
    !job.editRefusal && job.source === "stored" && h("a", { class: "button", href: address({ edit: job.name }) }, "Edit"),
    view.isAdmin && job.source === "declared" && job.schedule && h("a", { class: "button", href: address({ edit: job.name }) }, "Override"),
    !job.editRefusal && (job.source === "stored" || isDropped) && button("remove", "Remove"),
  ];
  const cards = [
    job.trouble && troubleCard(job, now),
    job.state === "orphaned" && alertCard("state", "warn", isDropped
      ? "No live node declares this job, so its ticks are not sent."
      : "No node is live. This job goes on as soon as a node that declares it starts."),
    job.paused && pauses(job),
    job.waitingSince && alertCard("pool", "quiet", [h("span", null, "Waits for a slot of the pool ", name(job.pool)), faint(`since ${moment(job.waitingSince)}`)]),
    job.override && override(job.override, button("revert", "Revert")),
    job.warnings.map((text) => alertCard(text, "warn", visible(text))),
    unsent(job, now, button("cancel", "Cancel the requests")),
  ];
  return h(
    "section",
    { "data-key": "heading" },
    h(
      "div",
      { class: "job-heading" },
      h("h1", { tabindex: -1 }, name(job.name)),
      badge(jobStatus(job, cluster)),
      h("p", { class: "lead" }, visible(job.words ?? ""), job.timezone && job.timezone !== "UTC" && ` (${job.timezone})`),
      h("div", { class: "buttons" }, buttons),
    ),
    job.description && h("p", { class: "description", dir: "auto" }, visibleLines(job.description)),
    h("p", { class: "labels", "data-key": "labels" }, labelLinks(job.labels)),
    h("ul", { class: "alerts" }, cards),
  );
}

function pauses(job) {
  return (job.pauses.length ? job.pauses : [{}]).map(({ reason, by, at, until, bulk }) =>
    alertCard(`pause:${reason} ${bulk}`, "quiet", [
      h("span", null, "Paused", reason && [": ", name(reason)]),
      faint(by && ["by ", name(by), " · "], at && `since ${moment(at)} · `, `until ${until ? moment(until) : "someone resumes it"}`),
    ]),
  );
}

function override({ values, declared, changedInCode, reason, by, at, until }, revertButton) {
  const written = (value) => {
    if (value === null) return "the default";
    const items = Array.isArray(value) ? value : typeof value === "object" ? Object.entries(value).map((pair) => pair.join("=")) : [value];
    return h("code", null, visible(withLocalTimes(items.join(", "))));
  };
  const line = (key) => {
    const news = changedInCode.includes(key) && h("strong", null, " The code has changed it since, and the override still wins.");
    return h("p", { class: "cause" }, `${key}: `, written(values[key]), faint(". The code has ", written(declared[key]), "."), news);
  };
  const details = faint(by && ["by ", name(by), " · "], `since ${moment(at)} · until ${until ? moment(until) : "someone reverts it"}`);
  const title = [h("span", null, "Overridden", reason && [": ", name(reason)]), details, revertButton];
  return alertCard("override", changedInCode.length ? "warn" : "quiet", title, Object.keys(values).map(line));
}

// Every tick is pending for a moment, which is no news.
function unsent(job, now, cancelButton) {
  const isRequest = (send) => send.trigger !== "schedule" && !send.node;
  const waiting = job.pending.filter((send) => send.error || isRequest(send) || now - Date.parse(send.tick) > 5000);
  const count = waiting.reduce((sum, send) => sum + send.count, 0);
  const counts = [
    count > 0 && `${plural(count, "run")} waiting to be sent`,
    job.queuedRequests > 0 && `${plural(job.queuedRequests, "requested run")} waiting for a worker`,
  ].filter(Boolean);
  if (!counts.length) return null;
  const error = waiting.find((send) => send.error)?.error;
  const despite = job.paused && requestedRuns(job) > 0 ? ". The pause does not stop requested runs" : "";
  const title = [counts.join(", and ") + despite, requestedRuns(job) > 0 && cancelButton];
  return alertCard("pending", "warn", title, error && verbatim(error));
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

// A tick that will not be sent gets no countdown.
function coming(job, now) {
  if (job.isTriggered) return blank("Not known ahead", visible(job.words));
  if (!job.coming.length) return blank("None that are known");
  if (job.nextRun || job.nextRunAfterPause) {
    const note = job.paused && h("small", { class: "footnote" }, "These come after the pause has ended.");
    return [ticks(job.coming, (tick) => faint(nextRun(job, now, tick.at))), note];
  }
  const why = job.paused ? "while the job is paused" : job.state === "orphaned" ? "without a node that declares the job" : "for now";
  return [ticks(job.coming), h("small", { class: "footnote" }, `Not sent ${why}.`)];
}

function neighbours({ runsAfter, followers, hasMoreFollowers }) {
  const links = followers.map((each) => h("p", { "data-key": each }, jobLink(each)));
  return facts("facts", [
    ["Runs after", runsAfter && jobLink(runsAfter)],
    ["Followed by", links.length > 0 && [links, hasMoreFollowers && faint("and more")]],
  ]);
}

function lease(held, now) {
  return facts("facts", [
    ["Holder", [name(held.worker), held.aborting && " (told to abort)"]],
    ["Acquired", when(held.acquiredAt, now)],
    ["Expires", when(held.expiresAt, now)],
    ["Token", String(held.token)],
  ]);
}

function definition(job, { isAdmin }) {
  const seconds = (value) => value && duration(value * 1000);
  const code = (text) => text && h("code", null, visible(text));
  const part = (key) => code(job.arguments?.[key] || null);
  const origin = job.declaredIn ? `Declared in ${job.declaredIn}. Change it there, or override it.` : isAdmin && job.editRefusal && `Stored in MongoDB. Not editable: ${job.editRefusal}.`;
  return [
    facts("facts", [
      ["Task", code(job.task)],
      ["Schedule", code(job.schedule)],
      ["Arguments", part("args")],
      ["Keywords", part("kwargs")],
      ["Options", part("options")],
      ["Source", job.source],
      ["Pool", code(job.pool)],
      ["Overlap", job.overlap],
      ["Follows", job.follow !== "steps" && job.follow],
      ["Catch-up", job.catchup],
      ["Lease", seconds(job.leaseSeconds)],
      ["Deadline", seconds(job.deadline)],
      ["Jitter", seconds(job.jitter)],
      ["Max hold", seconds(job.maxHold)],
      ["Stalled after", seconds(job.stallAfter)],
      ["Pauses after", job.pauseAfterFailures && plural(job.pauseAfterFailures, "failure")],
      ["Excluded days", job.exclude.length > 0 && visible(job.exclude.join(", "))],
      ["Starts", job.startAt && exact(job.startAt)],
      ["Ends", job.endAt && exact(job.endAt)],
      ["Runs left", job.maxRuns && `${number(job.runsLeft ?? 0)} of ${number(job.maxRuns)}`],
    ]),
    origin && job.source !== "lease" && h("small", { class: "footnote" }, visible(origin)),
  ];
}

function history(job, view) {
  const { route, refusal, pending } = view;
  const filter = (failures, label) => chip(label, label, { job: job.name, failures }, failures === route.failures);
  let body = blank(route.failures ? "No failures on record" : "No runs yet");
  if (refusal) body = blank("This history could not be read", visible(refusal.message));
  else if (job.history.length) body = runList(view, "page");
  return section(
    "history",
    "History",
    [h("nav", { class: "chips", "aria-label": "Filter history" }, filter("", "everything"), filter("1", "failures")), newerButton(job)],
    h("div", { class: "panel history", "aria-busy": pending && !refusal, "data-key": "rows" }, body),
    pager(view, "history", "before", job.nextBefore, ["Newest", "Newer", "Older"]),
  );
}
