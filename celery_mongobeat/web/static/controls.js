// What the buttons do: each asks, sends the request, and says what came of it.

import { address, listAddress } from "./address.js";
import { ask } from "./dialog.js";
import { exact, moment, plural, typedTime } from "./format.js";
import { showNewest } from "./holding.js";
import { go } from "./navigation.js";
import { notify } from "./notices.js";
import { name, requestedRuns } from "./parts.js";
import { pause, pauseMany, resume, resumeMany } from "./pauses.js";
import { post, sending, shownJob } from "./requests.js";
import { call, dataPath } from "./server.js";
import { currentView, refresh, state } from "./state.js";

const DAY_MS = 86400000;
const AGAIN = { name: "again", label: "Also repeat ticks that went well, or are under way", kind: "check" };

function whyWaiting(job, { nodes }) {
  if (!nodes.length) return "a node is live";
  if (job.state === "orphaned") return "a live node declares this job";
  if (job.state === "invalid") return "the job is mended";
  return job.source === "stored" && !nodes.some((node) => node.installed) ? "a node has install(app)" : null;
}

// It also goes to where the new run will appear, unless the user has left the page of the button.
async function tellRequested(what, jobName, askedAt) {
  const job = await call("GET", dataPath("job", { name: jobName })).catch(() => ({}));
  const { route } = state;
  if (route === askedAt) {
    if (route.job !== jobName || route.before || route.failures) go(address({ job: jobName }), { section: "history" });
    showNewest();
  }
  const why = whyWaiting(job, currentView().cluster);
  if (!why) return notify(`${what} requested.`);
  const holds = ({ page, pending, cluster }) => pending || page?.name !== jobName || (requestedRuns(page) > 0 && whyWaiting(page, cluster) === why);
  notify(`${what} requested. The request waits until ${why}.`, { tone: "warn", holds, lasts: state.route.job === jobName });
}

function runNow({ job }) {
  const { route } = state;
  ask({
    title: "Run this job now?",
    text: ["One extra run of ", name(job), " is sent. Its schedule stays as it is."],
    verb: "Send the run",
    send: sending(
      () => post("run-now", job),
      ({ acquired }) =>
        acquired
          ? tellRequested("Run", job, route)
          : notify("Not requested: a run holds the lease.", { tone: "warn", holds: ({ page }) => page?.lease !== null, lasts: true }),
    ),
  });
}

function rerun({ job, tick }) {
  const { route } = state;
  ask({
    title: "Run this tick again?",
    text: [name(job), ` runs once more for ${exact(tick)}, with the arguments that it has now. `,
      "That does not count as its last run, so a failing job stays failing until a later tick or Run now goes well."],
    verb: "Send the run",
    send: sending(() => post("rerun", job, { tick }), () => tellRequested("Run", job, route)),
  });
}

function backfill({ job }) {
  const [{ timezone, localNow }, { route }] = [shownJob(), state];
  ask({
    title: "Backfill",
    text: ["One new run of ", name(job), ` for each tick in the range that has no good run. Times are in ${timezone}.`],
    fields: [{ name: "start", label: "From" }, { name: "end", label: "Up to, not including" }, AGAIN],
    values: { start: typedTime(localNow, -DAY_MS), end: typedTime(localNow) },
    verb: "Request the runs",
    lookAhead: async (values) => {
      const { count, passedOver } = await post("backfill", job, { ...values, dry_run: true });
      const rest = passedOver ? ` ${plural(passedOver, "tick")} with a good run will be passed over.` : "";
      const text = count || passedOver ? `${plural(count, "run")} will be requested.${rest}` : "The range has no ticks.";
      return { isAnything: count > 0, text };
    },
    send: sending((values) => post("backfill", job, values), ({ count }) => tellRequested(plural(count, "run"), job, route)),
  });
}

function cancel({ job }) {
  ask({
    title: "Drop the requested runs?",
    text: ["The requested runs of ", name(job), " that have not started are dropped. Without install(app), those in the broker go on."],
    verb: "Drop them",
    isDanger: true,
    send: sending(() => post("cancel", job), ({ count }) => notify(`${plural(count, "run")} dropped.`)),
  });
}

// `acquired_at` ties the request to the run that the dialog names.
function release({ job }) {
  const { worker, acquiredAt } = shownJob().lease;
  const force = { name: "force", label: "Free the lease at once", kind: "check", help: "Two runs may then overlap." };
  ask({
    title: "Release the lease?",
    text: ["The run of ", name(job), " on ", name(worker), `, which took the lease at ${moment(acquiredAt)}, is told to abort. The lease passes on when it exits.`],
    fields: [force],
    verb: "Release the lease",
    isDanger: true,
    send: sending(
      (values) => post("release", job, { ...values, acquired_at: acquiredAt }),
      ({ released }) => {
        if (shownJob()?.lease?.aborting) notify("The run is told to abort.", { holds: ({ page }) => page?.lease?.aborting });
        else notify(released ? "The lease was released." : "No run held the lease.");
      },
    ),
  });
}

function abort({ job, cursor }) {
  ask({
    title: "Abort this run?",
    text: ["This run of ", name(job), " ends as aborted. Its steps that have not started fail, and those under way are told to abort."],
    verb: "Abort it",
    isDanger: true,
    send: sending(() => post("abort", job, { cursor }), ({ aborted }) => notify(aborted ? "The run is aborted." : "The run had ended already.")),
  });
}

function revert({ job }) {
  const { values, at } = shownJob().override;
  ask({
    title: "Revert the override?",
    text: [name(job), ` goes back to what the code declares for: ${Object.keys(values).join(", ")}.`],
    verb: "Revert it",
    send: sending(() => post("revert", job, { at }), () => notify("The job follows the code again.")),
  });
}

function remove({ job }) {
  const headers = { "If-Match": `"${shownJob().version}"` };
  ask({
    title: "Remove this job?",
    text: [name(job), " stops, and its arguments are erased. That cannot be undone."],
    verb: "Remove the job",
    isDanger: true,
    send: async () => {
      await call("DELETE", dataPath("job", { name: job }), { headers });
      if (state.route.job === job) go(listAddress(), { replace: true });
      notify("The job was removed.");
      refresh();
    },
  });
}

export const CONTROLS = { runNow, rerun, pause, resume, backfill, cancel, release, abort, revert, remove, pauseMany, resumeMany };
