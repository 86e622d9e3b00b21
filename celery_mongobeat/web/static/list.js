// The list of jobs, with its search, filters and pages.

import { address } from "./address.js";
import { BEAT, STATES, total } from "./attention.js";
import { h } from "./dom.js";
import { duration, moment, number, visible } from "./format.js";
import { rowTabIndex } from "./keys.js";
import {
  actionButton, badge, blank, chip, faint, isRun, jobLink, jobStatus, labelLinks, name, nextRun, pager, section, stateWord, table, tone, when,
} from "./parts.js";

const STRIP = 20;

export function jobList(view) {
  const { route, cluster, page, refusal } = view;
  const search = h("input", {
    id: "search",
    type: "search",
    value: route.search,
    placeholder: "Search names and descriptions",
    "aria-label": "Search jobs",
    "aria-keyshortcuts": "/",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    maxlength: 1000,
  });
  const buttons = view.isAdmin && h(
    "div",
    { class: "buttons" },
    actionButton(view, "pauseMany", "Pause by prefix"),
    actionButton(view, "resumeMany", "Resume by prefix"),
    cluster.editableTasks.length > 0 && h("a", { class: "button primary", href: address({ page: "new" }) }, "New job"),
  );
  return section(
    "jobs",
    "Jobs",
    buttons,
    h("div", { class: "heading", "data-key": "filters" }, filters(view), search),
    h("div", { class: "panel", "aria-busy": view.pending && !refusal, "data-key": "rows" }, rows(view)),
    pager(view, "jobs", "after", page?.nextAfter, ["First page", "Previous page", "Next page"]),
  );
}

function filters({ census, cluster, route }) {
  const counts = census?.counts;
  const one = (state, label, count) =>
    chip(state || "all", [label, count !== undefined && !route.search && !route.label && faint(number(count))], { ...route, state, after: "" }, state === route.state);
  const labels = route.label.split("\n").filter(Boolean);
  const states = STATES.filter((state) => counts?.[state] || state === route.state);
  return h(
    "nav",
    { class: "chips", "aria-label": "Filter" },
    one("", "all", counts ? total(counts) : undefined),
    (census?.troubled.length > 0 || route.state === "troubled") && one("troubled", "needs attention"),
    states.map((state) => one(state, stateWord(state, cluster), counts?.[state])),
    labels.map((label) => {
      const others = labels.filter((each) => each !== label).join("\n");
      return chip(`label:${label}`, [name(label), faint("✕")], { ...route, label: others, after: "" }, true);
    }),
  );
}

function rows({ page, refusal, route, now, cluster }) {
  if (refusal) return blank(route.search ? "The search could not be made" : "These jobs could not be listed", visible(refusal.message));
  if (!page) return blank("Loading…");
  if (!page.jobs.length) {
    if (route.search || route.label || route.state || route.after) return blank("No job matches", h("a", { href: "#" }, "Show all jobs"));
    return blank(
      ["No jobs in namespace “", name(cluster.namespace), "”"],
      "The entries of ", h("code", null, "beat_schedule"), " appear here once a node has started:",
      h("code", { class: "command" }, BEAT),
    );
  }
  const row = (job, index) => {
    const about = job.description ?? (job.task === job.name ? null : job.task);
    const took = ["ok", "error"].includes(job.lastStatus) && job.lastDurationMs !== null && ` · ${duration(job.lastDurationMs)}`;
    const reason = job.pauses.map((pause) => pause.reason).filter(Boolean).join("; ");
    return {
      key: job.name,
      cells: [
        [jobLink(job.name, rowTabIndex(index)), about && h("small", { class: "line" }, name(about.split("\n")[0])), h("span", { class: "labels" }, labelLinks(job.labels, route, -1))],
        [h("span", { class: "words", title: job.schedule }, visible(job.words ?? "–")), job.timezone !== "UTC" && h("small", null, job.timezone), job.override && h("small", { class: "warn" }, "overridden")],
        [badge(jobStatus(job, cluster)), Boolean(reason) && h("small", { class: "line", title: reason }, name(reason)), waits(job)],
        strip(job.recent),
        [when(job.lastRun, now, "never"), h("small", { class: tone(job.lastStatus) === "bad" && "bad" }, job.lastStatus, took)],
        job.runsAfter && !job.nextRun && !job.paused ? h("small", { class: "line" }, "after ", jobLink(job.runsAfter, -1)) : nextRun(job, now),
      ],
    };
  };
  return table("jobs", ["Job", "Schedule", "State", "Recent runs", "Last run", "Next run"], page.jobs.map(row));
}

const waits = (job) => !job.paused && job.waitingSince && h("small", { class: "line" }, "waits for pool ", name(job.pool));

// Oldest on the left. Outcomes differ in height as well as in colour.
function strip(recent) {
  const runs = recent.filter(isRun).reverse();
  const tally = new Map();
  for (const run of runs) tally.set(run.status, (tally.get(run.status) ?? 0) + run.count);
  const label = [...tally].map(([status, count]) => `${number(count)} ${status}`).join(", ") || "no runs";
  const mark = (run) => {
    const facts = [moment(run.at), run.count > 1 ? `${number(run.count)} ${run.status}` : run.status];
    if (run.durationMs !== null) facts.push(duration(run.durationMs));
    return h("i", { class: tone(run.status), title: facts.join(" · ") });
  };
  const unused = Array.from({ length: STRIP - runs.length }, () => h("i", { class: "unused" }));
  return h("span", { class: "strip", role: "img", "aria-label": label }, unused, runs.map(mark));
}
