// The keyboard's shortcuts. A list is one stop for Tab, and the arrows move within it.

import { $, $$, h } from "./dom.js";

const ROWS = "#search, .jobs td:first-child .job-link, summary.run";

export const rowTabIndex = (index) => (index ? -1 : 0);

// The stylesheet shows it while the keyboard is in a list.
export const keyHints = () =>
  h("p", { class: "keys", "aria-hidden": true, "data-key": "keys" },
    h("kbd", null, "↑"), h("kbd", null, "↓"), " rows ", h("kbd", null, "n"), " next page ", h("kbd", null, "p"), " previous page");

export function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog").open) return;
  const isTyping = target.matches("input, textarea, select");
  const step = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (step && target.matches(ROWS)) {
    const rows = $$(ROWS, target.closest("section"));
    rows[rows.indexOf(target) + step]?.focus();
  } else if (key === "/" && !isTyping && $("#search")) {
    $("#search").focus();
  } else if ((key === "n" || key === "p") && !isTyping) {
    $(`a[aria-keyshortcuts="${key}"]`)?.click();
  } else {
    return;
  }
  event.preventDefault();
}
