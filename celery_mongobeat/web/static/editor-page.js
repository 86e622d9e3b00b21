// The form for a stored job.

import { address } from "./address.js";
import { h } from "./dom.js";
import { errorOf, field, generalError } from "./fields.js";
import { visible } from "./format.js";
import { alertCard, blank, faint, name, panel, ticks } from "./parts.js";

const NAME = { name: "name", label: "Name", example: "digest/42" };
const TASK = { name: "task", label: "Task", kind: "code" };
const WHEN = [
  { name: "schedule", label: "Schedule", kind: "code", example: "0 8 * * mon-fri", help: "A cron string, a duration such as 15m, an RRULE, or one time." },
  { name: "timezone", label: "Time zone", example: "Europe/Berlin" },
];
const CALL = [
  { name: "description", label: "Description", kind: "lines" },
  { name: "args", label: "Positional arguments", kind: "json", example: "[42]" },
  { name: "kwargs", label: "Keyword arguments", kind: "json", example: '{"format": "pdf"}' },
  { name: "options", label: "Celery options", kind: "json", example: '{"queue": "mail"}' },
];

export function editorPage({ editor, cluster, listAddress }) {
  const { job, values, stored, problem, preview } = editor;
  const leave = job ? address({ job }) : listAddress;
  const top = [
    h("a", { class: "back", href: leave, "data-back": true }, job ? "← The job" : "← All jobs"),
    h("h1", { tabindex: -1 }, job ? ["Edit ", name(job)] : "New job"),
  ];
  const refusal = !cluster.editableTasks.length && "It takes the role admin, and a task that mongobeat_editable_tasks lists.";
  if (refusal || (job && !editor.version)) {
    const why = refusal || problem?.message;
    return [top, h("section", { class: "panel" }, why ? blank("This cannot be edited", visible(why)) : blank("Loading…"))];
  }
  const draw = (spec) => field("editor", spec, values[spec.name], errorOf(problem, spec.name) ?? errorOf(preview?.problem, spec.name));
  const group = ({ title, fields: specs }) =>
    h(
      "details",
      { class: "panel", "data-key": title, open: specs.some((spec) => stored[spec.name]) && "" },
      h("summary", null, title),
      h("div", { class: "pairs" }, specs.map(draw)),
    );
  const all = [NAME, TASK, ...WHEN, ...CALL, ...cluster.optionGroups.flatMap((each) => each.fields)];
  const task = { ...TASK, help: `It must match ${visible(cluster.editableTasks.join(", "))}` };
  return [
    top,
    h(
      "form",
      { class: "editor", "data-form": "editor", "data-key": `form ${editor.loads}` },
      h("div", { class: "panel padded", "data-key": "first" }, !job && draw(NAME), draw(task), h("div", { class: "pairs" }, WHEN.map(draw))),
      h("aside", { "aria-live": "polite" }, previewPanel(preview)),
      h("div", { class: "panel padded", "data-key": "call" }, CALL.map(draw)),
      cluster.optionGroups.map(group),
      h(
        "div",
        { "data-key": "end" },
        conflict(editor, all),
        generalError(problem?.status === 412 ? null : problem, all.map((spec) => spec.name)),
        h(
          "div",
          { class: "buttons" },
          h("a", { class: "button", href: leave }, "Cancel"),
          h("button", { class: "primary", "aria-disabled": Boolean(editor.isBusy) }, job ? "Save changes" : "Create the job"),
        ),
      ),
    ),
  ];
}

function previewPanel(preview) {
  let body = blank("No schedule yet", "Type one to see what it means.");
  if (preview?.problem) body = blank("No preview", visible(preview.problem.field ? "Mend the marked field." : preview.problem.message));
  else if (preview) {
    body = [
      h("p", { class: "words" }, visible(preview.words)),
      h("ul", { class: "alerts" }, preview.warnings.map((text) => alertCard(text, "warn", visible(text)))),
      ticks(preview.coming),
    ];
  }
  return panel("preview", "Preview", faint(preview?.timezone), body);
}

function conflict({ job, problem, theirs = [], stored }, all) {
  const cards = [];
  if (job && problem?.status === 412) {
    const button = h("button", { type: "button", "data-action": "reload-editor" }, "Load their changes, and keep mine");
    cards.push(alertCard("stale", "bad", "Not saved: someone else has changed this job since you opened it.", h("p", null, button)));
  } else if (theirs.length) {
    const lines = theirs.map((key) => `${all.find((spec) => spec.name === key)?.label ?? key}: ${stored[key] || "empty"}`);
    const title = "They stored this. Where you changed the same field, saving replaces theirs.";
    cards.push(alertCard("theirs", "warn", title, h("pre", null, lines.map(visible).join("\n"))));
  }
  return h("div", { role: "alert" }, h("ul", { class: "alerts" }, cards));
}
