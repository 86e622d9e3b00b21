// A bar for each run, as high as it took long.

import { h, svg } from "./dom.js";
import { duration, moment } from "./format.js";
import { blank, tone } from "./parts.js";

const FEWEST_SLOTS = 30;

export function plot({ durations, lastDurationMs }) {
  const runs = [...durations].reverse();
  if (!runs.length) {
    if (lastDurationMs !== null) return blank("No recent durations", `The last run that was timed took ${duration(lastDurationMs)}.`);
    return blank("No durations yet", "A run is timed if its worker has install(app), or its task takes the lease.");
  }
  const sorted = runs.map((run) => run.durationMs).sort((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  const median = (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
  const top = Math.max(sorted.at(-1), 2);
  const slots = Math.max(runs.length, FEWEST_SLOTS);
  const bars = runs.map((run, index) => {
    const height = Math.max((100 * run.durationMs) / top, 2);
    return svg(
      "rect",
      { class: tone(run.status), x: slots - runs.length + index + 0.15, width: 0.7, y: 100 - height, height },
      svg("title", null, `${moment(run.startedAt ?? run.at)} · ${run.status} · ${duration(run.durationMs)}`),
    );
  });
  const summary = `median ${duration(median)}, longest ${duration(sorted.at(-1))}`;
  const lines = [0, 50, 100].map((y) => svg("line", { x1: 0, x2: slots, y1: y, y2: y }));
  const frame = { viewBox: `0 0 ${slots} 100`, preserveAspectRatio: "none", role: "img", "aria-label": summary };
  return h(
    "figure",
    { class: "plot" },
    h("div", { class: "axis", "aria-hidden": "true" }, [duration(top), duration(top / 2), "0"].map((t) => h("span", null, t))),
    svg("svg", frame, lines, bars),
    h("figcaption", null, h("span", null, `Since ${moment(runs[0].at)}`), h("span", null, summary)),
  );
}
