// The form for a stored job, or for the override of a declared one.

import { address, listAddress } from "./address.js";
import { h } from "./dom.js";
import { clashes, valuesOf } from "./editor.js";
import { errorOf, field, generalError } from "./fields.js";
import { visible, visibleLines } from "./format.js";
import { alertCard, blank, faint, name, panel, ticks } from "./parts.js";
import { picker } from "./picker.js";

const NAME = { name: "name", label: "Name", example: "digest/42" };
const TASK = { name: "task", label: "Task", kind: "code" };
const WHEN = [
  { name: "schedule", label: "Schedule", example: "weekdays at 8am", help: "In English or cron, a duration such as 15m, an RRULE, or one time." },
  { name: "timezone", label: "Time zone", example: "Europe/Berlin", suggestions: ["UTC", ...Intl.supportedValuesOf("timeZone")], help: "For every time in this form." },
];
const DESCRIPTION = { name: "description", label: "Description", kind: "lines" };
const ARGUMENTS = [
  { name: "args", label: "Positional arguments", kind: "json", example: "[42]" },
  { name: "kwargs", label: "Keyword arguments", kind: "json", example: '{"format": "pdf"}' },
];
const OPTIONS = { name: "options", label: "Celery options", kind: "json", example: '{"queue": "mail"}' };
// A job that runs after another has the other default.
const CATCHUP_AFTER = [["", "Send every tick"], ["latest", "Send the latest tick"]];
const OVERRIDING = "What you change here takes the place of what the code declares, through restarts and deploys.";
const OVERRIDE = [
  { name: "reason", label: "Reason", example: "Optional, such as: INC-42" },
  { name: "until", label: "Until", example: "7d, or 2030-01-07 09:00", help: "Empty means until someone reverts it, or the end that it has already." },
];

const button = (action, label, field) => h("button", { type: "button", "data-action": action, "data-field": field }, label);

export function editorPage({ editor, cluster }) {
  const { job, isNew, form, problem, preview } = editor;
  const top = [
    h("a", { class: "back", href: job ? address({ job }) : listAddress(), "data-back": true }, job ? "← The job" : "← All jobs"),
    h("h1", { tabindex: -1 }, job ? [form?.isOverride ? "Override " : "Edit ", name(job)] : "New job"),
  ];
  if (!form) {
    return [top, h("section", { class: "panel" }, problem ? blank("This cannot be edited", visible(problem.message)) : blank("Loading…"))];
  }
  const values = valuesOf(editor);
  const errorIn = (spec) => errorOf(problem, spec.name) ?? errorOf(preview?.problem, spec.name);
  const isAfter = /^\s*@after/i.test(values.schedule);
  const fitted = (spec) => (isAfter && spec.name === "catchup" ? { ...spec, choices: CATCHUP_AFTER } : spec);
  const draw = (spec) => field("editor", fitted(spec), values[spec.name], errorIn(spec));
  const group = ({ title, fields }) =>
    h(
      "details",
      { class: "panel", "data-key": title, open: fields.some((spec) => values[spec.name]) && "" },
      h("summary", null, title, fields.some(errorIn) && h("small", { class: "bad" }, "Has an error")),
      h("div", { class: "pairs" }, fields.map(draw)),
    );
  const kept = form.lockedOptions.length > 0 && `Set by code, and kept as they are: ${visible(form.lockedOptions.join(", "))}.`;
  const what = form.isOverride ? OVERRIDE : [...(job ? [] : [NAME]), taskField(values.task, form.tasks, cluster.editableTasks)];
  const call = form.isOverride ? [DESCRIPTION] : [DESCRIPTION, ...ARGUMENTS, { ...OPTIONS, help: kept }];
  const all = [...what, ...WHEN, ...call, ...form.optionGroups.flatMap((each) => each.fields)];
  const labelOf = (key) => all.find((spec) => spec.name === key)?.label ?? key;
  return [
    top,
    h(
      "form",
      { class: "editor", "data-form": "editor", novalidate: "" },
      editor.isRestored && h("ul", { class: "alerts", "data-key": "draft" },
        alertCard("draft", "quiet", ["What you typed earlier is back. It is not saved yet.", button("discard-draft", "Discard it")])),
      h("div", { class: "panel padded", "data-key": "what" }, form.isOverride && h("p", null, OVERRIDING), what.map(draw)),
      h("div", { class: "panel padded", "data-key": "when" }, picker(editor.picked, Boolean(values.schedule)), h("div", { class: "pairs" }, WHEN.map(draw))),
      h("aside", { "aria-live": "polite", "aria-busy": editor.isPreviewOld }, previewPanel(preview, labelOf)),
      h("div", { class: "panel padded", "data-key": "call" }, call.map(draw)),
      form.optionGroups.map(group),
      h(
        "div",
        { "data-key": "end" },
        h("div", { role: "alert" }, h("ul", { class: "alerts" }, conflicts(editor, labelOf))),
        generalError(problem?.conflict ? null : problem, all.map((spec) => spec.name)),
        h(
          "div",
          { class: "buttons" },
          button("cancel-editing", "Cancel"),
          h("button", { class: "primary", "aria-disabled": Boolean(editor.isBusy) }, isNew ? "Create the job" : "Save changes"),
        ),
      ),
    ),
  ];
}

// `known` has the tasks that guarded workers have recorded, and that may be edited.
function taskField(typed, known, patterns) {
  const isUnknown = known.length > 0 && Boolean(typed?.trim()) && !known.includes(typed.trim());
  const rule = `It must match ${visible(patterns.join(", "))}`;
  const help = isUnknown ? `No worker has recorded this task, so check its name. ${rule}` : rule;
  return { ...TASK, suggestions: known, help, helpTone: isUnknown && "warn" };
}

function previewPanel(preview, labelOf) {
  let body = blank("No schedule yet", "Choose or type one to see what it means.");
  if (preview?.problem) {
    const { field: key, detail, message } = preview.problem;
    body = blank("No preview", visibleLines(key ? `${labelOf(key)}: ${detail}` : message));
  } else if (preview) {
    body = [
      h("p", { class: "words" }, visible(preview.words)),
      h("ul", { class: "alerts" }, preview.warnings.map((text) => alertCard(text, "warn", visible(text)))),
      ticks(preview.coming),
    ];
  }
  return panel("preview", "Preview", faint(preview?.timezone), body);
}

function conflicts(editor, labelOf) {
  const { problem, theirs, stored, typed, hasLostAnswer } = editor;
  const buttons = (...children) => h("div", { class: "buttons" }, children);
  if (problem?.conflict === "removed") {
    return alertCard("removed", "bad", "Not saved: this job has been removed since you opened it.", buttons(button("create-again", "Create it again")));
  }
  if (problem?.conflict) {
    const title = hasLostAnswer
      ? "Not saved: this job has changed since you opened it, perhaps by your earlier try, whose answer was lost."
      : "Not saved: someone else has changed this job since you opened it.";
    return alertCard("stale", "bad", title, buttons(button("load-theirs", "Load their changes, and keep mine")));
  }
  const line = (label, text) => `${label}: ${visibleLines(text || "empty")}`;
  const clash = (key) =>
    alertCard(
      `clash:${key}`,
      "bad",
      `You both changed “${labelOf(key)}”.`,
      h("pre", null, [line("Theirs", stored[key]), line("Yours", typed[key])].join("\n")),
      buttons(button("take-theirs", "Take theirs", key), button("keep-mine", "Keep mine", key)),
    );
  const taken = theirs.filter((key) => !(key in typed)).map((key) => line(labelOf(key), stored[key]));
  return [clashes(editor).map(clash), taken.length > 0 && alertCard("theirs", "warn", "They stored this, and saving keeps it.", h("pre", null, taken.join("\n")))];
}
