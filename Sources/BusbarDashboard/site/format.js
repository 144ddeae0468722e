// Quantities and times as people read them.

const whole = new Intl.NumberFormat("en");
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

export const NOTHING = "–";

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const count = (number) => (number === undefined ? NOTHING : whole.format(number));
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function rate(number) {
  if (number === undefined) return NOTHING;
  return compact.format(number < 100 ? Math.round(number * 10) / 10 : number);
}

export function latency(seconds) {
  if (seconds === undefined) return NOTHING;
  return seconds < 1 ? `${rounded.format(seconds * 1000)} ms` : `${rounded.format(seconds)} s`;
}

export function size(bytes) {
  if (bytes === undefined) return NOTHING;
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${rounded.format(bytes / 1024 ** power)} ${units[power]}`;
}

/** The two largest units, such as `3 h 20 min`. */
export function duration(milliseconds) {
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  const seconds = Math.floor(milliseconds / 1000);
  const parts = [
    [seconds / 86400, "d"],
    [(seconds / 3600) % 24, "h"],
    [(seconds / 60) % 60, "min"],
    [seconds % 60, "s"],
  ];
  const first = parts.findIndex(([amount]) => amount >= 1);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount >= 1);
  return shown.map(([amount, unit]) => `${Math.floor(amount)} ${unit}`).join(" ");
}

export function relative(time) {
  const ahead = new Date(time) - Date.now();
  if (Math.abs(ahead) < 1000) return "now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

/** In the form of ISO 8601, less the zone. */
export function localTime(time) {
  const date = new Date(time);
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, -1);
}

/** Local time, with the date unless that is today. */
export function clock(time, { precise = false } = {}) {
  const date = new Date(time);
  const [day, hour] = localTime(date).split("T");
  const text = hour.slice(0, precise ? 12 : 8);
  return date.toDateString() === new Date().toDateString() ? text : `${day} ${text}`;
}

/** Such as `Mon 2030-01-07 06:30 GMT+1`. A zone that the browser does not know gives UTC, which the text then says. */
export function inZone(time, timeZone) {
  const digits = { year: "numeric", month: "2-digit", day: "2-digit", hour: "2-digit", minute: "2-digit" };
  const options = { ...digits, weekday: "short", hourCycle: "h23", timeZoneName: "short" };
  let format;
  try {
    format = new Intl.DateTimeFormat("en", { ...options, timeZone });
  } catch {
    format = new Intl.DateTimeFormat("en", { ...options, timeZone: "UTC" });
  }
  const parts = Object.fromEntries(format.formatToParts(new Date(time)).map(({ type, value }) => [type, value]));
  const { weekday, year, month, day, hour, minute, timeZoneName } = parts;
  return `${weekday} ${year}-${month}-${day} ${hour}:${minute} ${timeZoneName}`;
}

/** A word of a shell command. The daemon's ids begin with `~`, which a shell would expand. */
export const shellWord = (text) => (/^\w[\w.:/-]*$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
