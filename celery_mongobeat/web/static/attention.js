// What is in trouble: since when, why, and what to do.

import { address } from "./address.js";
import { h } from "./dom.js";
import { moment, number, plural, span, visibleLines, withLocalTimes } from "./format.js";
import { alertCard, badge, faint, jobLink, tone, when } from "./parts.js";

export const BEAT = "celery -A proj beat -S celery_mongobeat.Scheduler";
export const STATES = ["active", "paused", "overdue", "orphaned", "finished", "invalid"];

const MOST_COUNTED = 10000; // Of one kind of trouble.
const TOLD_IN_FULL = 3; // With more jobs in trouble than this, each gets one line.
const NEXT_STEP = /^(.*[.…]) ((?:Look (?:at|for)|Mend|Check the|If the work|Start beat|Run:|If it hangs|An admin) .*)$/s;

export const total = (counts) => STATES.reduce((sum, state) => sum + counts[state], 0);
const warnings = ({ census, page }) =>
  [...new Set([...(census?.warnings ?? []), ...(page?.jobs ? page.warnings : [])])].filter((text) => !census?.problems.includes(text));

// The worst news in a few words, for the headline and the tab. It is "bad" whenever `health --failing` fails.
export function verdict(view) {
  const { census, outage, lag } = view;
  if (outage) return ["bad", "Status unknown"];
  if (!census) return ["quiet", "Looking for trouble…"];
  if (!census.liveNodes) return ["bad", "No node is live"];
  if (!census.canSend) return ["bad", "Nothing is being sent"];
  const idle = whyNothingRuns(census.counts);
  const troubles = Object.entries(census.troubleCounts).filter(([, count]) => count).map(([kind, count], index) => {
    const amount = index ? number(count) : plural(count, "job");
    return `${count >= MOST_COUNTED ? "at least " : ""}${amount} ${kind === "missed" ? "missed a tick" : kind}`;
  });
  const news = [...troubles, census.problems.length > 0 && plural(census.problems.length, "problem")].filter(Boolean);
  if (!census.isHealthy || news.length) {
    const words = (news.join(", ") || "Something is wrong").replace(/^a/, "A");
    return ["bad", idle ? `${words}. Nothing runs` : words];
  }
  if (idle) return ["warn", `Nothing runs: ${idle}`];
  if (warnings(view).length) return ["warn", plural(warnings(view).length, "warning")];
  return lag.headline ? ["warn", "Waiting for news"] : ["good", "Nothing needs attention"];
}

function whyNothingRuns(counts) {
  if (counts.active || counts.overdue) return null;
  const states = STATES.filter((state) => counts[state]);
  return states.length ? `every job is ${states.join(" or ")}` : "there are no jobs yet";
}

export function attention(view) {
  const { census, now, lag } = view;
  const [kind, headline] = verdict(view);
  const lead = census && [plural(total(census.counts), "job"), plural(census.liveNodes, "live node"), lag.headline > 0 && `as of ${span(lag.headline)} ago`];
  const cards = census && [
    !census.liveNodes && alertCard("nodes", "bad", "Nothing is being sent", h("p", null, "Start a node: ", h("code", null, BEAT))),
    census.problems.map((text) => alertCard(`problem:${text}`, "bad", prose(text))),
    census.troubled.map((job) => troubleCard(job, now, { link: jobLink(job.name), isBrief: census.troubled.length > TOLD_IN_FULL })),
    warnings(view).map((text) => alertCard(`warning:${text}`, "warn", prose(text))),
  ];
  const all = { class: "more", href: address({ state: "troubled" }), "data-section": "jobs" };
  return h(
    "section",
    { "data-key": "attention", "aria-label": "Attention" },
    h("h1", { class: `verdict ${kind}`, tabindex: -1, "aria-live": "polite" }, headline),
    h("p", { class: "lead" }, lead?.filter(Boolean).join(" · ")),
    h("ul", { class: "alerts" }, cards),
    census?.hasMore && h("a", all, "List all that need attention"),
  );
}

const prose = (text) => h("span", { class: "cause" }, visibleLines(text));

export function troubleCard(job, now, { link, isBrief } = {}) {
  const hint = visibleLines(job.troubleHint ?? "");
  const [, told, step] = hint.match(NEXT_STEP) ?? [null, hint, null];
  // The others quote an exception, which must stay as it was written.
  const cause = ["stalled", "missed"].includes(job.trouble) ? withLocalTimes(told) : told;
  const length = job.troubleSince && span(now - Date.parse(job.troubleSince));
  const title = [link, badge(job.trouble)];
  if (isBrief) {
    const line = [title, faint(length && `for ${length}`), h("span", { class: "brief", title: cause }, cause)];
    return alertCard(`job:${job.name}`, `${tone(job.trouble)} one-line`, line);
  }
  const success = job.lastSuccess ? ["last succeeded ", when(job.lastSuccess, now)] : "no success on record";
  const withCommand = (text) => text.split(/(celery (?:-A \S+ )?mongobeat .*)/).map((part, at) => (at % 2 ? h("code", null, part) : part));
  return alertCard(
    `job:${job.name}`,
    tone(job.trouble),
    [title, faint(length && `since ${moment(job.troubleSince)} (${length}) · `, success)],
    h("p", { class: "cause" }, cause),
    step && h("p", { class: "step" }, withCommand(step)),
  );
}
