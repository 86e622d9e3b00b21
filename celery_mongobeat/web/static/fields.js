// A form's fields. Each is described by `name` and `label`, and perhaps `help`, `example`, `kind`, `choices`,
// `suggestions`, or `options` of which any number can be ticked.

import { $$, h } from "./dom.js";
import { visibleLines } from "./format.js";

export function field(form, spec, value, error) {
  const { name, label, help, kind, options } = spec;
  const id = `${form}-${name}`;
  const frame = { class: `field ${kind ?? ""}-field`, "data-key": name };
  const tone = error ? "bad" : spec.helpTone;
  const note = h("small", { id: `${id}-note`, class: tone }, error ? visibleLines(error) : help);
  const common = { name, "aria-describedby": `${id}-note`, "aria-invalid": Boolean(error) };
  if (options) return h("fieldset", frame, h("legend", null, label), boxes(common, options, value ?? []), note);
  return h("div", frame, h("label", { for: id }, label), control({ ...common, id }, spec, value), note);
}

function boxes(common, options, ticked) {
  const box = ([key, text]) =>
    h("label", { "data-key": key }, h("input", { ...common, type: "checkbox", value: key, checked: ticked.includes(key) && "" }), h("span", null, text));
  return h("div", { class: "boxes" }, options.map(box));
}

function control(common, { kind, choices, suggestions, example }, value) {
  if (choices) {
    return h("select", common, choices.map(([key, text]) => h("option", { value: key, selected: key === (value ?? "") && "" }, text)));
  }
  if (kind === "check") return h("input", { ...common, type: "checkbox", checked: Boolean(value) && "" });
  const typed = { ...common, placeholder: example, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  if (kind === "lines" || kind === "json") {
    const rows = Math.min(Math.max((value ?? "").split("\n").length, 2), 12);
    return h("textarea", { ...typed, rows, class: kind === "json" && "code" }, value ?? "");
  }
  const list = suggestions && `${common.id}-list`;
  const type = (kind === "time" || kind === "date") && kind;
  return [
    h("input", { ...typed, type, list, value: value ?? "", class: kind === "code" && "code" }),
    list && h("datalist", { id: list }, suggestions.map((each) => h("option", { value: each }))),
  ];
}

export function valueOf(input) {
  if (input.closest(".boxes")) return $$("input:checked", input.closest(".boxes")).map((box) => box.value);
  return input.type === "checkbox" ? input.checked : input.value;
}

// The server's complaint, if it is about this field.
export const errorOf = (problem, name) => (problem?.field === name ? problem.detail : null);

export function generalError(problem, names) {
  const doubt = problem?.inDoubt ? ". It may or may not have been done." : "";
  const text = problem && !names.includes(problem.field) && visibleLines(problem.message) + doubt;
  return h("p", { class: "notice bad", role: "alert", "data-key": "error" }, text);
}

// Brings a drawn refusal into view. Focus alone would not, if its field has the focus already.
export function showRefusal(form) {
  const input = form.querySelector("[aria-invalid='true']");
  input?.closest("details")?.setAttribute("open", "");
  input?.focus({ preventScroll: true });
  const refusal = input?.closest(".field") ?? form.querySelector(".notice:not(:empty), .alert.bad");
  refusal?.scrollIntoView({ block: "center" });
  input?.closest(".field").lastChild.scrollIntoView({ block: "nearest" });
}
