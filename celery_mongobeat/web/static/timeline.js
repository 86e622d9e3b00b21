// A lane for each job: what ran on the left of now, and what is coming on the right.

import { h, svg } from "./dom.js";
import { axisTime, duration, moment, plural, span } from "./format.js";
import { age, chip, jobLink, section, tone } from "./parts.js";

const HEIGHT = 26;
const HEIGHTS = { bad: 20, quiet: 6, warn: 6 }; // Outcomes differ in height as well as in colour.
const LEGEND = { good: "ok", bad: "failed", busy: "running", sent: "sent", quiet: "skipped", warn: "missed", coming: "coming" };

export function timeline({ timeline: data, route, lag }) {
  if (!data?.lanes.length) return null;
  const { start, now, end } = data;
  const share = (ms) => `${((100 * ms) / (end - start)).toFixed(2)}%`;
  const x = (time) => share(Math.min(Math.max(time, start), end) - start);
  const ranges = data.ranges.map((range) => chip(range, range.replace(/m$/, "min").replace(/\d+/, "$& "), { ...route, range }, range === data.range));
  const label = (time, anchor, kind, text) => svg("text", { x: x(time), y: 14, "text-anchor": anchor, class: kind }, text);
  const clockLabel = (time, anchor) => label(time, anchor, "wide", axisTime(time, end - start));
  const axis = svg(
    "svg",
    { height: 20, "aria-hidden": true },
    [clockLabel(start, "start"), clockLabel((start + now) / 2, "middle"), clockLabel(end, "end")],
    label(now, "middle", null, "now"),
    // A phone has no room for dates.
    [label(start, "start", "narrow", `−${span(now - start)}`), label(end, "end", "narrow", `+${span(end - now)}`)],
  );
  const lanes = data.lanes.map((each) => h("li", { "data-key": each.name }, jobLink(each.name), lane(each, data, x, share)));
  const isCut = data.lanes.some((each) => each.cutBefore || each.cutAfter);
  const legend = Object.entries({ ...LEGEND, ...(isCut && { cut: "too many to draw" }) });
  return section(
    "timeline",
    "Timeline",
    [age(lag.timeline), h("nav", { class: "chips aside", "aria-label": "How far back" }, ranges)],
    h(
      "div",
      { class: "panel timeline" },
      h("ul", null, h("li", { "aria-hidden": true }, h("span"), axis), lanes),
      h(
        "p",
        { class: "legend" },
        legend.map(([kind, text]) => h("span", null, h("i", { class: kind }), text)),
        data.hasMore && h("span", { class: "aside" }, "Jobs in trouble, then those that failed, then those due next"),
      ),
    ),
  );
}

function lane({ runs, coming, paused, cutBefore, cutAfter }, { start, now, end }, x, share) {
  const box = (kind, from, ms, height, title) =>
    svg("rect", { class: kind, x: x(from), width: share(Math.max(ms, (end - start) / 5000)), y: (HEIGHT - height) / 2, height }, title && svg("title", null, title));
  const mark = ([time, ms, status]) => {
    const length = Math.min(status === "running" ? Infinity : (ms ?? 0), now - time);
    const title = [moment(time), status, ms !== null && duration(ms)].filter(Boolean).join(" · ");
    return box(tone(status), time, length, HEIGHTS[tone(status)] ?? 12, title);
  };
  const failed = runs.filter(([, , status]) => tone(status) === "bad").length;
  return svg(
    "svg",
    { height: HEIGHT, role: "img", "aria-label": `${plural(runs.length, "run")}, ${failed} failed, ${coming.length} coming` },
    box("future", now, end - now, HEIGHT),
    cutBefore && box("cut", start, cutBefore - start, 4),
    cutAfter && box("cut", cutAfter, end - cutAfter, 4),
    runs.map(mark),
    coming.map((time) => box("coming", time, 0, 10, moment(time))),
    paused && !coming.length && svg("text", { x: x((now + end) / 2), y: 17, "text-anchor": "middle" }, "paused"),
    svg("line", { x1: x(now), x2: x(now), y1: 0, y2: HEIGHT }),
  );
}
