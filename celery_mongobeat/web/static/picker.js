// Chooses a schedule by how often, which days and what time. It writes English into the schedule's field, and
// the preview tells it what a typed schedule comes to.

import { h } from "./dom.js";
import { field } from "./fields.js";
import { plural } from "./format.js";

export const PICKED = "picked.";
export const UNPICKED = { often: "", minutes: "15", minute: "0", weekdays: ["monday"], monthday: "1", date: "", time: "09:00" };

const WEEK = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const upTo = (count, first) => Array.from({ length: count }, (_, index) => String(first + index));
const ordinal = (day) => day + ({ one: "st", two: "nd", few: "rd" }[new Intl.PluralRules("en", { type: "ordinal" }).select(day)] ?? "th");
const listed = (words) => new Intl.ListFormat("en-GB").format(words);

const PARTS = {
  minutes: { label: "Every", choices: [1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30].map((step) => [String(step), plural(step, "minute")]) },
  minute: { label: "At minute", choices: upTo(60, 0).map((minute) => [minute, `:${minute.padStart(2, "0")}`]) },
  weekdays: { label: "Which days", kind: "days", options: WEEK.map((day) => [day, day[0].toUpperCase() + day.slice(1, 3)]) },
  monthday: { label: "Which day", choices: [...upTo(31, 1).map((day) => [day, `The ${ordinal(day)}`]), ["last", "The last"]] },
  date: { label: "Which day", kind: "date" },
  time: { label: "What time", kind: "time" },
};

// For each answer to "How often": its label, the parts that it asks for, and the schedule that they make.
const KINDS = {
  minutes: ["Every few minutes", ["minutes"], ({ minutes }) => `every ${minutes} minutes on the hour`],
  hourly: ["Every hour", ["minute"], ({ minute }) => `every hour at minute ${minute}`],
  daily: ["Every day", ["time"], ({ time }) => `every day at ${time}`],
  weekly: ["Every week", ["time", "weekdays"], ({ weekdays, time }) => `every ${listed(weekdays)} at ${time}`],
  monthly: ["Every month", ["monthday", "time"], ({ monthday, time }) => `${monthday === "last" ? "last day" : ordinal(monthday)} of the month at ${time}`],
  once: ["Once", ["date", "time"], ({ date, time }) => `${date} ${time}`],
};

// Empty while a part is missing.
export function scheduleOf(picked) {
  const [, parts, write] = KINDS[picked.often];
  return parts.every((part) => picked[part].length) ? write(picked) : "";
}

export function picker(picked, hasSchedule) {
  const kinds = Object.entries(KINDS).map(([key, [label]]) => [key, label]);
  const often = { label: "How often", choices: [["", hasSchedule && !picked.often ? "As typed below" : "Choose…"], ...kinds] };
  const draw = (part, spec) => {
    const isMissing = part !== "often" && !picked[part].length;
    return field("editor", { ...spec, name: PICKED + part, help: isMissing && "Choose one.", helpTone: "warn" }, picked[part]);
  };
  const parts = KINDS[picked.often]?.[1] ?? [];
  return h("div", { class: "picker", "data-key": "picker" }, draw("often", often), parts.map((part) => draw(part, PARTS[part])));
}
