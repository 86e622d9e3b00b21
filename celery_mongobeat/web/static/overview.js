// The front page: what needs attention, the jobs, the nodes.

import { h } from "./dom.js";
import { duration, moment, number, plural, visible } from "./format.js";
import {
  address, alertCard, badge, blank, faint, isRun, jobLink, name, nextRun, section, table, tone, when,
} from "./parts.js";

const STATES = ["active", "paused", "overdue", "orphaned", "finished", "invalid"];
const STRIP = 20;
const BEAT = "celery -A proj beat -S celery_mongobeat.Scheduler";

const total = (counts) => STATES.reduce((sum, state) => sum + counts[state], 0);
const warnings = ({ cluster, page }) => [...cluster.warnings, ...(page?.warnings ?? [])];

export function overview(view) {
  return [attention(view), jobs(view), nodes(view)];
}

// The worst news in a few words, for the headline and the tab.
export function verdict(view) {
  const { cluster, census, outage } = view;
  if (outage) return ["quiet", "Status unknown"];
  if (!census) return ["quiet", "Counting jobs…"];
  const { counts } = census;
  if (!cluster.nodes.length) return total(counts) ? ["bad", "No node is live"] : ["quiet", "Nothing here yet"];
  const troubles = ["failing", "overdue", "invalid"].filter((kind) => counts[kind]);
  const words = troubles.map((kind, index) =>
    index ? `${number(counts[kind])} ${kind}` : `${plural(counts[kind], "job")} ${kind}`,
  );
  if (words.length) return ["bad", words.join(", ")];
  if (warnings(view).length) return ["warn", plural(warnings(view).length, "warning")];
  return total(counts) ? ["good", "Nothing needs attention"] : ["quiet", "No jobs yet"];
}

function attention(view) {
  const { cluster, census, now } = view;
  const [kind, headline] = verdict(view);
  const counts = census?.counts;
  const troubled = census?.troubled ?? [];
  const cards = [
    !cluster.nodes.length && counts && total(counts) > 0 &&
      alertCard("nodes", "bad", "Nothing is being sent", h("p", null, "Start a node: ", h("code", null, BEAT))),
    warnings(view).map((text) => alertCard(`warning:${text}`, "warn", visible(text))),
    troubled.map((job) => trouble(job, now)),
  ];
  return h(
    "section",
    { "data-key": "attention", "aria-label": "Attention" },
    h("h1", { class: `verdict ${kind}`, tabindex: -1, "aria-live": "polite" }, headline),
    h("p", { class: "lead" }, counts && `${plural(total(counts), "job")} · `, plural(cluster.nodes.length, "live node")),
    h("ul", { class: "alerts" }, cards),
    census?.hasMore && h("a", { class: "more", href: address({ state: "troubled" }) }, "List all that need attention"),
  );
}

function trouble(job, now) {
  const card = (status, aside, detail) =>
    alertCard(`job:${job.name}`, tone(status), [jobLink(job), badge(status), faint(aside)], detail);
  if (job.state === "invalid") return card("invalid", null, h("pre", null, job.error));
  if (job.state === "overdue") {
    const [waiting] = job.pending;
    const why = waiting?.error ? h("pre", null, waiting.error) : null;
    return card("overdue", ["due ", when(waiting?.tick ?? job.nextRun, now), " and not sent"], why);
  }
  const success = job.lastSuccess ? ["last succeeded ", when(job.lastSuccess, now)] : "no success on record";
  const aside = [job.state !== "active" && `${job.state} · `, success];
  return card("failing", aside, job.lastError && h("pre", null, job.lastError));
}

function jobs(view) {
  const { census, route } = view;
  const search = h("input", {
    id: "search",
    type: "search",
    value: route.search,
    placeholder: "Search names",
    "aria-label": "Search jobs by name",
    "aria-keyshortcuts": "/",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    maxlength: 1000,
  });
  const counts = census?.counts;
  const chip = (state, label, count) =>
    h(
      "a",
      { "data-key": label, href: address({ search: route.search, state }), "aria-current": state === route.state },
      label,
      count !== undefined && !route.search && faint(number(count)),
    );
  const chips = [
    chip("", "all", counts && total(counts)),
    (census?.troubled.length > 0 || route.state === "troubled") && chip("troubled", "needs attention"),
    STATES.filter((state) => counts?.[state] || state === route.state).map((s) => chip(s, s, counts?.[s])),
  ];
  const tools = [h("nav", { class: "chips", "aria-label": "Filter by state" }, chips), search];
  return section("jobs", "Jobs", tools, h("div", { class: "panel", "aria-busy": view.pending }, list(view)), pages(view));
}

function list({ page, refusal, route, now, cluster }) {
  if (refusal) return blank("These jobs cannot be listed", refusal.message);
  if (!page) return blank("Loading…");
  if (!page.jobs.length) {
    if (route.search || route.state || route.after) {
      return blank("No job matches", h("a", { href: "#" }, "Show all jobs"));
    }
    return blank(
      ["No jobs in namespace “", name(cluster.namespace), "”"],
      "The entries of ", h("code", null, "beat_schedule"), " appear here once a node has started:",
      h("code", { class: "command" }, BEAT),
    );
  }
  const rows = page.jobs.map((job) => ({
    key: job.name,
    cells: [
      [jobLink(job), job.task !== job.name && h("small", null, name(job.task ?? ""))],
      [h("code", null, visible(job.schedule ?? "–")), job.timezone !== "UTC" && h("small", null, job.timezone)],
      badge(job.failing && job.state === "active" ? "failing" : job.state),
      strip(job.recent),
      [
        when(job.lastRun, now, "never"),
        h(
          "small",
          { class: tone(job.lastStatus) === "bad" && "bad" },
          job.lastStatus,
          ["ok", "error"].includes(job.lastStatus) && job.lastDurationMs !== null && ` · ${duration(job.lastDurationMs)}`,
        ),
      ],
      nextRun(job, now),
    ],
  }));
  return table("jobs", ["Job", "Schedule", "State", "Recent runs", "Last run", "Next run"], rows);
}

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

function pages({ page, route }) {
  const link = (label, after) => h("a", { "data-key": label, class: "button", href: address({ ...route, after }) }, label);
  if (!route.after && !page?.nextAfter) return null;
  return h(
    "nav",
    { class: "buttons", "aria-label": "Pages" },
    route.after ? link("First page", "") : null,
    page?.nextAfter && link("Next page", page.nextAfter),
  );
}

function nodes({ cluster, now }) {
  const rows = cluster.nodes.map((node) => ({
    key: node.id,
    cells: [
      [name(node.id), h("small", null, name(node.app), " · ", name(node.broker))],
      when(node.startedAt, now),
      when(node.seenAt, now),
      `${["−", "", "+"][Math.sign(node.clockSkewMs) + 1]}${duration(Math.abs(node.clockSkewMs))}`,
      node.version,
    ],
  }));
  const body = rows.length
    ? table("nodes", ["Node", "Started", "Seen", "Clock skew", "Version"], rows)
    : blank("No live nodes", "A node shows here for as long as it reaches MongoDB.");
  return section("nodes", "Nodes", null, h("div", { class: "panel" }, body));
}
