// The dialogs that pause and resume, for one job or by prefix and labels.

import { ask } from "./dialog.js";
import { moment, number, plural } from "./format.js";
import { notify } from "./notices.js";
import { faint, name, requestedRuns } from "./parts.js";
import { filled, post, sending, shownJob } from "./requests.js";
import { feeds, state } from "./state.js";

const REASON = { name: "reason", label: "Reason", example: "Optional, such as: database move" };
const PREFIX = { name: "prefix", label: "Names that start with", kind: "code", help: "Empty means any name." };
const LABELS = { name: "labels", label: "And that have these labels", kind: "lines", example: "plan=free", help: "Optional. One on each line." };
const CATCHUP = {
  name: "catchup",
  label: "Ticks of the paused time",
  choices: [["", "Skip them"], ["latest", "Send the latest"], ["all", "Send them all"]],
};
const until = (zone) => ({
  name: "until",
  label: "Until",
  example: "2h, or 2030-01-07 09:00",
  help: `A duration, or a time in ${zone}. Empty means until someone resumes.`,
});

// At first, the jobs that the list is narrowed to.
const listedJobs = () => ({ prefix: state.route.search, labels: state.route.label });
const selection = ({ prefix, labels }) => ({ prefix, labels: labels.split("\n").filter((line) => line.trim()) });

export function pause({ job }) {
  const requested = requestedRuns(shownJob());
  const cancel = {
    name: "cancel",
    label: `Also cancel the ${plural(requested, "requested run")}`,
    kind: "check",
    help: "They are from a backfill or Run now. A pause alone does not stop them.",
  };
  ask({
    title: "Pause this job?",
    text: ["The schedule of ", name(job), " sends nothing while it is paused. Runs that are under way, queued or requested, as by a backfill, go on."],
    fields: [REASON, until(shownJob().timezone ?? "UTC"), ...(requested ? [cancel] : [])],
    verb: "Pause the job",
    send: sending(
      async ({ cancel: isCancelled, ...values }) => {
        await post("pause", job, filled(values));
        return isCancelled ? post("cancel", job) : null;
      },
      (cancelled) => {
        const text = `The job is paused.${cancelled ? ` ${plural(cancelled.count, "requested run")} cancelled.` : ""}`;
        notify(text, { holds: ({ page }) => page?.paused !== false });
      },
    ),
  });
}

export function pauseMany() {
  const body = (values) => ({ ...filled(values), ...selection(values) });
  ask({
    title: "Pause by prefix",
    text: "Their schedules send nothing. Runs that are under way, queued or requested, as by a backfill, go on.",
    fields: [PREFIX, LABELS, REASON, until(feeds.cluster.data.timezone)],
    values: listedJobs(),
    verb: "Pause them",
    lookAhead: async (values) => {
      const { count } = await post("pause", null, { ...body(values), dry_run: true });
      return { isAnything: count > 0, text: count ? `${plural(count, "job")} will be paused.` : "No job would be paused." };
    },
    send: sending((values) => post("pause", null, body(values)), ({ count }) => notify(`${plural(count, "job")} paused.`)),
  });
}

export function resume({ job }) {
  askToLift(job, {
    title: "Resume this job?",
    text: [name(job), " goes on with its next tick once no pause is left."],
    verb: "Resume the job",
    foresee: ({ resumed }) => (resumed ? "The job will run again." : "The job will stay paused."),
    tell: ({ resumed, stillPaused }) => {
      const text = stillPaused ? "The job stays paused: it has another pause." : resumed ? "The job is resumed." : "The job was not paused.";
      notify(text, { tone: stillPaused ? "warn" : "good", holds: ({ page }) => page?.paused !== !stillPaused });
    },
  });
}

export function resumeMany() {
  askToLift(null, {
    title: "Resume by prefix",
    text: "Each job goes on once no pause is left.",
    values: listedJobs(),
    verb: "Resume them",
    foresee: ({ resumed, stillPaused }) => `${plural(resumed, "job")} will run again, and ${number(stillPaused)} will stay paused.`,
    tell: ({ resumed, stillPaused }) =>
      notify(`${plural(resumed, "job")} resumed.${stillPaused ? ` ${number(stillPaused)} still paused.` : ""}`, { tone: stillPaused ? "warn" : "good" }),
  });
}

// The server lists the pauses, and ticks the ones to start with. It lifts only the ticked ones, and none that was
// set after it listed them.
function askToLift(job, { foresee, tell, ...dialog }) {
  const scope = ({ catchup, ...values }) => ({ ...(!job && selection(values)), ...filled({ catchup }) });
  const listed = (found) => ({
    name: "lift",
    label: "Pauses to lift",
    options: found.pauses.map((each) => [each.key, describe(each, job)]),
    help: found.unlisted > 0 && `And ${plural(found.unlisted, "rarer reason")}: type a longer prefix to see them.`,
  });
  ask({
    ...dialog,
    fields: (found) => [...(job ? [] : [PREFIX, LABELS]), ...(found?.pauses.length ? [listed(found)] : []), CATCHUP],
    lookAhead: async (values) => {
      const found = await post("lift", job, { ...scope(values), lift: values.lift, dry_run: true });
      const runs = values.catchup && found.resumed ? ` ${plural(found.runs, "run")} will be sent to catch up.` : "";
      const idle = found.pauses.length ? "Tick the pauses to lift." : "Nothing is paused.";
      const isAnything = found.lift.length > 0;
      return { ...found, isAnything, text: isAnything ? foresee(found) + runs : idle, defaults: { lift: found.lift } };
    },
    send: sending((values, { lift, asOf }) => post("lift", job, { ...scope(values), lift, as_of: asOf }), tell),
  });
}

function describe({ reason, bulk, jobs, by, until: end }, job) {
  const title = reason ? name(reason) : `No reason given${bulk ? ", set by prefix or labels" : job ? "" : ", set for each job"}`;
  const details = [!job && plural(jobs, "job"), by && ["by ", name(by)], end && `until ${moment(end)}`].filter(Boolean);
  return [title, details.map((each) => faint(" · ", each))];
}
