// What the form for a job does: load, preview while one types, and save.
//
// `stored` has the job's fields as last read, `typed` those that the user has changed, and `seen` what each of
// these was when the user changed it. Where `seen` and `stored` differ, someone else has changed the same field.

import { address, listAddress } from "./address.js";
import { $, resetFields } from "./dom.js";
import { showRefusal } from "./fields.js";
import { Memory } from "./memory.js";
import { go } from "./navigation.js";
import { notify, notifyFailure } from "./notices.js";
import { PICKED, scheduleOf, UNPICKED } from "./picker.js";
import { call, dataPath, Problem } from "./server.js";
import { redraw, refresh, state } from "./state.js";

const TYPING_MS = 250;
const RETRY_MS = 2000;
const JSON_FIELDS = ["args", "kwargs", "options"];
const NOT_PREVIEWED = ["name", "task", "args", "kwargs", "description", "reason"];

// By job, and under "" for a new one: what is typed and not saved yet.
export const drafts = new Memory("drafts", 20);

export const valuesOf = ({ stored, typed }) => ({ ...stored, ...typed });
export const clashes = ({ stored, typed, seen }) => Object.keys(typed).filter((key) => seen[key] !== (stored[key] ?? ""));

export function openEditor() {
  const job = state.route.edit;
  const draft = drafts.get(job);
  state.editor = { job, isNew: !job, stored: {}, typed: {}, seen: {}, ...draft, isRestored: Boolean(draft), theirs: [], picked: UNPICKED };
  load(state.editor);
}

async function load(editor) {
  if (editor !== state.editor) return;
  try {
    const { fields, ...form } = await call("GET", dataPath("form", { name: editor.job }));
    const differs = (key) => editor.form && (fields[key] ?? "") !== (editor.stored[key] ?? "");
    const theirs = new Set([...editor.theirs, ...Object.keys({ ...fields, ...editor.stored }).filter(differs)]);
    Object.assign(editor, { form, stored: fields, theirs: [...theirs], problem: null });
    for (const key of Object.keys(editor.typed)) if (editor.typed[key] === (fields[key] ?? "")) forget(editor, key);
    editor.isPicking = false;
    preview(editor);
  } catch (problem) {
    editor.problem = Object.assign(problem, { conflict: problem.status === 404 && editor.form && "removed" });
    if (problem.isOutage) setTimeout(() => load(editor), RETRY_MS);
  }
  show(editor);
}

function show(editor) {
  if (editor !== state.editor) return;
  const { job, typed, seen, hasLostAnswer } = editor;
  drafts.keep(job, Object.keys(typed).length ? { typed, seen, hasLostAnswer } : undefined);
  redraw();
  resetFields($("form.editor"));
}

function forget(editor, key) {
  delete editor.typed[key];
  delete editor.seen[key];
}

export function typeInEditor(name, value) {
  const { editor } = state;
  if (name.startsWith(PICKED)) {
    editor.picked = { ...editor.picked, [name.slice(PICKED.length)]: value };
    editor.isPicking = true;
    if (editor.picked.often) set(editor, "schedule", scheduleOf(editor.picked));
  } else {
    if (name === "schedule") editor.isPicking = false;
    set(editor, name, value);
  }
  show(editor);
}

function set(editor, key, value) {
  const stored = editor.stored[key] ?? "";
  editor.typed[key] = value;
  editor.seen[key] ??= stored;
  if (value === stored) forget(editor, key);
  if (editor.problem?.field === key) editor.problem = null;
  if (!NOT_PREVIEWED.includes(key)) previewLater(editor, TYPING_MS);
}

function previewLater(editor, delay) {
  const turn = (editor.turn = (editor.turn ?? 0) + 1);
  editor.isPreviewOld = true;
  setTimeout(() => turn === editor.turn && editor === state.editor && preview(editor), delay);
}

// It sends what Save would, and the server goes through the same steps without storing anything.
async function preview(editor) {
  const turn = (editor.turn = (editor.turn ?? 0) + 1);
  let seen = null;
  try {
    const body = encode(editor, NOT_PREVIEWED);
    if (valuesOf(editor).schedule?.trim()) seen = await call("POST", dataPath("preview", { name: !editor.isNew && editor.job }), { body });
  } catch (problem) {
    seen = { problem };
  }
  if (turn !== editor.turn) return;
  Object.assign(editor, { preview: seen, isPreviewOld: false });
  if (!editor.isPicking) editor.picked = { ...editor.picked, often: "", ...seen?.picked };
  if (seen?.problem?.isOutage) previewLater(editor, RETRY_MS);
  show(editor);
}

// As text, with the arguments just as they were typed: JavaScript would round a large number.
function encode(editor, leftOut) {
  const fields = Object.entries(editor.isNew ? valuesOf(editor) : editor.typed).filter(([key]) => !leftOut.includes(key));
  return `{${fields.map(([key, text]) => `"${key}":${encodeField(key, text.trim())}`).join(",")}}`;
}

function encodeField(key, text) {
  if (!text) return "null";
  if (!JSON_FIELDS.includes(key)) return JSON.stringify(text);
  try {
    JSON.parse(text);
  } catch (error) {
    throw refusal(key, `This is not JSON: ${error.message}`);
  }
  return text;
}

const refusal = (field, problem) => new Problem(400, problem, { field, problem });

export async function save() {
  const { editor } = state;
  if (editor.isBusy) return;
  const name = editor.job || editor.typed.name?.trim();
  Object.assign(editor, { isBusy: true, problem: null });
  redraw();
  try {
    const told = await store(editor, name);
    drafts.keep(editor.job, undefined);
    if (state.editor === editor) go(address({ job: name }), { replace: true });
    notify(told);
    refresh();
  } catch (problem) {
    editor.hasLostAnswer ||= problem.isOutage;
    Object.assign(editor, { isBusy: false, problem: Object.assign(problem, { inDoubt: problem.isOutage }) });
    if (state.editor !== editor) return notifyFailure(`Save ${name}`, problem);
    show(editor);
    showRefusal($("form.editor"));
  }
}

// Returns what to tell the user.
async function store(editor, name) {
  const { isNew, form, hasLostAnswer } = editor;
  if (!name) throw refusal("name", "Give the job a name.");
  if (clashes(editor).length) throw new Problem(409, "Not saved: first choose between their value and yours.");
  const headers = isNew ? { "If-None-Match": "*" } : { "If-Match": `"${form.version}"` };
  const [method, route] = form.isOverride ? ["POST", "override-form"] : [isNew ? "PUT" : "PATCH", "job"];
  try {
    await call(method, dataPath(route, { name }), { body: encode(editor, ["name"]), headers });
    return isNew ? "The job was created." : form.isOverride ? "The override is in force." : "Your changes were saved.";
  } catch (problem) {
    if (problem.conflict === "same" && hasLostAnswer) return "It was saved by your earlier try. Only the answer was lost.";
    if (problem.conflict === "same" && !isNew) return "Someone else has just made the same changes.";
    if (!problem.conflict || !isNew) throw problem;
    const doubt = hasLostAnswer ? " It may be from your earlier try, whose answer was lost." : "";
    throw refusal(editor.job ? null : "name", `A job has this name already.${doubt}`);
  }
}

function changeEditor(change) {
  return (data) => {
    const { editor } = state;
    change(editor, data);
    Object.assign(editor, { problem: null, isPicking: false });
    show(editor);
    preview(editor);
    if (data.field) focusNextChoice();
  };
}

// The button that was pressed has gone.
const focusNextChoice = () => $("form.editor [data-key='end'] button:not([data-action='cancel-editing'])")?.focus();

export const EDITOR_ACTIONS = {
  "load-theirs": () => load(state.editor).then(focusNextChoice),
  "keep-mine": changeEditor((editor, { field }) => (editor.seen[field] = editor.stored[field] ?? "")),
  "take-theirs": changeEditor((editor, { field }) => forget(editor, field)),
  "discard-draft": changeEditor((editor) => Object.assign(editor, { typed: {}, seen: {}, isRestored: false })),
  "create-again": () => {
    state.editor.isNew = true;
    save();
  },
  "cancel-editing": () => {
    const { job } = state.editor;
    drafts.keep(job, undefined);
    go(job ? address({ job }) : listAddress(), { back: true });
  },
};
