// Numbers, times and names as people read them.

export const number = (value) => value.toLocaleString("en-US");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 10000 ? `${+(ms / 1000).toFixed(1)} s` : span(ms);
}

const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

// In the two largest units.
export function span(ms) {
  const seconds = Math.max(Math.round(ms / 1000), 1);
  const index = UNITS.findIndex(([, size]) => seconds >= size);
  const [[unit, size], next] = UNITS.slice(index);
  const rest = next ? Math.floor((seconds % size) / next[1]) : 0;
  return `${number(Math.floor(seconds / size))} ${unit}` + (rest ? ` ${rest} ${next[0]}` : "");
}

export function relative(time, now) {
  const ahead = Date.parse(time) - now;
  if (Math.abs(ahead) < 1000) return "now";
  const ms = Math.abs(ahead);
  const length = span(ms < 600000 ? ms : ms - (ms % 60000)); // Beyond ten minutes, seconds only flicker.
  return ahead > 0 ? `in ${length}` : `${length} ago`;
}

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const DAY = { month: "short", day: "numeric" };
const formatter = (options) => {
  const format = new Intl.DateTimeFormat(undefined, options);
  return (time) => format.format(new Date(time));
};

export const clock = formatter(CLOCK);
export const moment = formatter({ year: "numeric", ...DAY, ...CLOCK, timeZoneName: "short" });
export const exact = formatter({ year: "numeric", ...DAY, ...CLOCK, fractionalSecondDigits: 3, timeZoneName: "short" });

const asUtc = formatter({ weekday: "short", year: "numeric", ...DAY, ...CLOCK, timeZone: "UTC" });
// The time as it is written, whatever its offset.
export const wallClock = (time) => asUtc(`${time.slice(0, 19)}Z`);

export const offset = (time) => time.match(/[+-]\d\d:\d\d(:\d\d)?$/)[0].replace("-", "−");

// As one would type it, 2030-01-07 09:00, after moving the time as it is written by `ms`.
export const typedTime = (time, ms = 0) =>
  new Date(Date.parse(`${time.slice(0, 19)}Z`) + ms).toISOString().slice(0, 16).replace("T", " ");

// The server writes times into its sentences in UTC.
export const withLocalTimes = (text) => text.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{3})?Z/g, moment);

const minute = formatter({ ...CLOCK, second: undefined });
const dayAndMinute = formatter({ ...DAY, ...CLOCK, second: undefined });
export const axisTime = (time, widthMs) => (widthMs < 600000 ? clock : widthMs < 86400000 ? minute : dayAndMinute)(time);

// Spells out control characters, and those that would turn the text around.
export const visible = (text) =>
  text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
export const visibleLines = (text) => text.replace(/[^\n\t]+/g, (line) => visible(line.replace(/\r$/, "")));
