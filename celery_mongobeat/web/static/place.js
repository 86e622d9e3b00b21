// Where the user is on a page. A refresh must not take that away, and Back returns to it.

import { $, $$ } from "./dom.js";
import { Memory } from "./memory.js";

const places = new Memory("places", 100); // By address: where the user was on leaving it.

const topOf = (element) => element.getBoundingClientRect().top;
const isInView = (element) => topOf(element) > 0 && topOf(element) < innerHeight;

// `from` is the link that was followed, which not every browser gives the focus.
export function notePlace(address, from = document.activeElement) {
  const link = from?.closest("main section a[href]");
  const row = link && { section: link.closest("section").dataset.key, href: link.getAttribute("href"), top: topOf(link) };
  places.keep(address, { scroll: scrollY, row: link && isInView(link) && row });
}

// By its row if it has one, since what stands above the row may have grown or shrunk.
export function wayBackTo(address) {
  const place = places.get(address);
  return place && (() => {
    const { section, href, top } = place.row || {};
    const link = $$(`section[data-key="${section}"] a`).find((each) => each.getAttribute("href") === href);
    scrollTo(0, link ? scrollY + topOf(link) - top : place.scroll);
    (link ?? $("h1")).focus({ preventScroll: true });
  });
}

export function showTop() {
  scrollTo(0, 0);
  $("h1").focus({ preventScroll: true });
}

export function showSection(key) {
  const section = $(`section[data-key="${key}"]`);
  section?.scrollIntoView();
  section?.querySelector("h1, h2").focus({ preventScroll: true });
}

// Runs `change`. What has the focus stays where it is on the screen, and if it goes, its heading gets the focus.
export function keepingPlace(change) {
  const focused = document.activeElement.closest("main *");
  const section = focused?.closest("section");
  const top = focused?.matches("#search, .job-link, summary") && isInView(focused) ? topOf(focused) : null;
  change();
  if (focused && !focused.isConnected) {
    ((section?.isConnected && section.querySelector("h1, h2")) || $("h1"))?.focus({ preventScroll: true });
  } else if (top !== null && Math.abs(topOf(focused) - top) >= 1) {
    scrollBy(0, topOf(focused) - top);
  }
}
