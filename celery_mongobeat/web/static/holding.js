// New runs would push an open one off the page while someone reads it. So its list stays at the same entries,
// which go on being read.

import { $, $$ } from "./dom.js";
import { feeds } from "./state.js";

export function holdLists() {
  for (const name of ["page", "failures"]) {
    const [feed, list] = [feeds[name], $(`.runs[data-feed="${name}"]`)];
    const isInUse = !feed.pending && list?.querySelector("details[open], :focus-visible");
    feed.holdAt(isInUse ? (feed.heldAt ?? list.dataset.newest) : null);
  }
}

export function showNewest() {
  for (const run of $$(".runs details[open]")) run.open = false;
  document.activeElement.closest("section")?.querySelector("h1, h2")?.focus({ preventScroll: true });
  holdLists();
}
