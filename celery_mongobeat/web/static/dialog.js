// Asks before an action. It stays open until the action is done, so a refusal shows beside what was typed.

import { $, h, patch } from "./dom.js";
import { errorOf, field, generalError, showRefusal } from "./fields.js";
import { notifyFailure } from "./notices.js";

const TYPING_MS = 250;
const RETRY_MS = 2000;
// The second tap or key of a double one comes within this time, and is not meant for the dialog.
const DOUBLE_TAP_MS = 600;

let open = null;

// `send(values, found, close)` does it. With `lookAhead(values)`, the user first sees what that finds: a `text`,
// whether there `isAnything` to do, and perhaps `defaults` for the values. `fields` may be a function of the finding.
export function ask({ fields = [], values = {}, ...rest }) {
  const dialog = { fields, values, ...rest, found: null, lastFound: null, problem: null, isBusy: false, isNew: true };
  open = dialog;
  $("dialog").replaceChildren();
  draw();
  $("dialog").showModal();
  if (dialog.isDanger) $("dialog [data-action]").focus();
  setTimeout(() => change(dialog, { isNew: false }), DOUBLE_TAP_MS);
  if (dialog.lookAhead) look(dialog);
}

export function closeDialog() {
  if (!open) return;
  open = null;
  $("dialog").close();
  if (!document.activeElement.closest("#app")) $("h1")?.focus({ preventScroll: true }); // Its button has gone.
}

// A request cannot be called back, so the dialog waits for its answer.
export function cancelDialog() {
  if (!open?.isBusy) closeDialog();
}

export function onDialogKey(event) {
  const isEcho = event.key === "Enter" && (event.repeat || (open?.isNew && !event.target.matches("button")));
  if (open && (isEcho || event.key === "Escape")) event.preventDefault();
  if (event.key === "Escape") cancelDialog();
}

export function typeInDialog(name, value) {
  const dialog = open;
  change(dialog, { values: { ...dialog.values, [name]: value }, found: null, problem: null, isNew: false });
  if (dialog.lookAhead) lookLater(dialog, TYPING_MS);
}

function change(dialog, news) {
  Object.assign(dialog, news);
  draw();
}

function lookLater(dialog, delay) {
  clearTimeout(dialog.timer);
  dialog.timer = setTimeout(() => dialog === open && look(dialog), delay);
}

async function look(dialog) {
  const { values } = dialog;
  const news = await dialog.lookAhead(values).then(
    (found) => ({ found, lastFound: found, problem: null }),
    (problem) => ({ problem }),
  );
  if (values !== dialog.values) return;
  change(dialog, { ...news, values: { ...news.found?.defaults, ...values } });
  if (news.problem?.isOutage) lookLater(dialog, RETRY_MS);
}

const isReady = ({ isBusy, lookAhead, found }) => !isBusy && (!lookAhead || Boolean(found?.isAnything));

export async function submitDialog() {
  const dialog = open;
  if (!isReady(dialog)) return;
  change(dialog, { isBusy: true, problem: null });
  try {
    await dialog.send(dialog.values, dialog.found, () => dialog === open && closeDialog());
  } catch (problem) {
    change(dialog, { isBusy: false, problem: Object.assign(problem, { inDoubt: problem.isOutage }) });
    if (dialog === open) showRefusal($("dialog form"));
    else notifyFailure(dialog.verb, problem); // The user has gone to another page.
  }
}

function draw() {
  if (!open) return;
  const { title, text, values, verb, isDanger, lookAhead, found, problem, isBusy, isNew } = open;
  const fields = typeof open.fields === "function" ? open.fields(open.lastFound) : open.fields;
  const confirm = { class: isDanger ? "danger" : "primary", "aria-disabled": !isReady(open) };
  const form = h(
    "form",
    { "data-form": "dialog", class: isNew && "new" },
    h("h2", { id: "dialog-title" }, title),
    h("p", null, text),
    fields.map((spec) => field("dialog", spec, values[spec.name], errorOf(problem, spec.name))),
    lookAhead && h("p", { class: "count", "aria-live": "polite", "data-key": "count" }, found?.text ?? (!problem && "Counting…")),
    generalError(problem, fields.map((spec) => spec.name)),
    h(
      "div",
      { class: "buttons" },
      h("button", { type: "button", "data-action": "cancel-dialog", "aria-disabled": isBusy }, "Cancel"),
      h("button", confirm, isBusy ? "Working…" : verb),
    ),
  );
  patch($("dialog"), h("div", null, form));
}
