// Follows the address: starts the feeds that a page needs, and puts the scroll position and the focus right.

import { address, kindOf, noteList, noteStep, readRoute } from "./address.js";
import { closeDialog } from "./dialog.js";
import { $ } from "./dom.js";
import { notePlace, showSection, showTop, wayBackTo } from "./place.js";
import { dataPath } from "./server.js";
import { feeds, redraw, state } from "./state.js";

let arrival = null; // What to do once the page is drawn.

export const pageKey = (route) => `${kindOf(route)}:${route.job}${route.edit}`;

// `section` is where to arrive, `back` returns to the place that was left, `isNext` marks a step in a list, and
// `from` is the link that was followed.
export function go(hash, { replace = false, ...how } = {}) {
  history[replace || hash === (location.hash || "#") ? "replaceState" : "pushState"](null, "", hash);
  navigate(how);
}

export function navigate({ section, back, isNext, from } = {}) {
  const [old, route] = [state.route, readRoute()];
  const isFirst = !("job" in old);
  const isSamePage = !isFirst && pageKey(old) === pageKey(route);
  leave(from);
  if (isNext) noteStep(old, route);
  closeDialog();
  if (!isSamePage) state.editor = null;
  if (!isSamePage && state.notice?.tone !== "bad") state.notice = null;
  state.route = route;
  if (kindOf(route) === "overview") noteList(route);

  const wayBack = back && wayBackTo(address(route));
  if (wayBack) arrival = wayBack;
  else if (section) arrival = () => showSection(section);
  else arrival = isSamePage || isFirst ? null : showTop;
  follow(route, { keep: isSamePage, recall: Boolean(wayBack) });
  redraw();
  if ($("#search") && $("#search").value !== route.search) $("#search").value = route.search;
}

// A page that was left before it had come keeps the place of its last visit.
export function leave(from) {
  if (feeds.cluster.data && (from || !arrival)) notePlace(address(state.route), from);
}

function follow(route, how) {
  const { job, search, label, after, before, failures, range } = route;
  const isOverview = kindOf(route) === "overview";
  const paths = {
    job: dataPath("job", { name: job, before, failures }),
    failures: dataPath("failures", { before }),
    overview: dataPath("jobs", { search, label, state: route.state, after }),
    editor: null,
  };
  feeds.cluster.follow(dataPath("cluster"));
  feeds.census.follow(dataPath("census"));
  feeds.page.follow(paths[kindOf(route)], how);
  feeds.failures.follow(isOverview ? dataPath("latest-failures") : null);
  feeds.timeline.follow(isOverview ? dataPath("timeline", { range }) : null, { keep: how.keep });
}

// After each drawing. The place is set at once, and again as each part of the page comes.
export function arrive() {
  if (!arrival || !$("h1")) return;
  arrival();
  if (Object.values(feeds).every((feed) => !feed.pending || feed.problem)) arrival = null;
}

// Once the user does something, the place is theirs to choose.
export function stopArriving() {
  if (!feeds.page.pending) arrival = null;
}
