// The part of the address after "#", which says what is shown.

import { Memory } from "./memory.js";
import { query } from "./server.js";

const KEYS = ["job", "edit", "page", "search", "label", "state", "after", "range", "before", "failures"];

export const address = (values) => `#${query(Object.fromEntries(KEYS.map((key) => [key, values[key]])))}`;

export function readRoute() {
  const values = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(KEYS.map((key) => [key, values.get(key) ?? ""]));
}

export function kindOf(route) {
  if (route.job) return "job";
  if (route.edit || route.page === "new") return "editor";
  return route.page === "failures" ? "failures" : "overview";
}

const lastList = new Memory("list", 1);

export const noteList = (route) => lastList.keep("address", address(route));
// The list of jobs as it was last seen, with its search and its page.
export const listAddress = () => lastList.get("address") ?? "#";

// Lists are read forwards only, so the way back is the way that was taken.
const trail = new Memory("trail", 500);
const stop = (route) => address({ ...route, range: "" });

export const noteStep = (from, to) => trail.keep(stop(to), from.after || from.before);
// The `after` or `before` of the page that led here, or undefined.
export const previousCursor = (route) => trail.get(stop(route));
