// Exact figures arrive as decimal strings, and are shown without passing through floats.

import { zone } from "./route.js";

/** @param {string | number} decimal */
export function grouped(decimal) {
  return String(decimal).replace(/\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
}

/** @param {string} decimal @param {number} places at least as many as it has */
function scaled(decimal, places) {
  const [whole, fraction = ""] = decimal.split(".");
  return BigInt(whole + fraction.padEnd(places, "0"));
}

/** @param {bigint} units @param {number} places */
function unscaled(units, places) {
  const digits = String(units < 0n ? -units : units).padStart(places + 1, "0");
  return (units < 0n ? "-" : "") + (places ? `${digits.slice(0, -places)}.${digits.slice(-places)}` : digits);
}

/** Adds some decimals and takes others away, exactly. @param {string[]} added @param {string[]} [taken] */
export function sum(added, taken = []) {
  const places = Math.max(0, ...[...added, ...taken].map((decimal) => decimal.split(".")[1]?.length ?? 0));
  /** @param {string[]} list */
  const total = (list) => list.reduce((units, decimal) => units + scaled(decimal, places), 0n);
  return unscaled(total(added) - total(taken), places);
}

/** Compares decimals exactly. @param {string} a @param {string} b */
export const isLess = (a, b) => sum([a], [b]).startsWith("-");

/** @param {string} seconds GPU-seconds, with up to nine decimals */
export function hours(seconds) {
  const nanoseconds = scaled(seconds, 9);
  const hundredths = (nanoseconds + 18_000_000_000n) / 36_000_000_000n;
  return hundredths === 0n && nanoseconds > 0n ? "<0.01" : grouped(unscaled(hundredths, 2));
}

/** Rounds half away from zero. @param {string} decimal with up to 18 decimals @param {number} places */
export function rounded(decimal, places) {
  const [units, step] = [scaled(decimal, 18), 10n ** BigInt(18 - places)];
  return grouped(unscaled((units + (units < 0n ? -step : step) / 2n) / step, places));
}

/** @param {string | null | undefined} amount @param {string | null} [currency] */
export function money(amount, currency) {
  return amount === null || amount === undefined ? "unpriced" : grouped(amount) + (currency ? ` ${currency}` : "");
}

/** @param {string | number | null} seconds */
export function span(seconds) {
  if (seconds === null) return "–";
  const s = Math.round(Number(seconds));
  /** @type {(large: number, unit: string, small: number, smallUnit: string) => string} */
  const both = (large, unit, small, smallUnit) => `${Math.floor(large)}${unit}${String(Math.floor(small)).padStart(2, "0")}${smallUnit}`;
  if (s < 60) return `${s}s`;
  if (s < 3600) return both(s / 60, "m", s % 60, "s");
  if (s < 86400) return both(s / 3600, "h", (s / 60) % 60, "m");
  return both(s / 86400, "d", (s / 3600) % 24, "h");
}

/** @param {string | number} part @param {string | number} whole */
export function percent(part, whole) {
  if (!(Number(whole) > 0)) return "–";
  const share = (100 * Number(part)) / Number(whole);
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

/** A measurement, which need not be exact. @param {number | null | undefined} value @param {string} [unit] */
export function reading(value, unit = "", places = 0) {
  return value === null || value === undefined ? "unknown" : grouped(value.toFixed(places)) + unit;
}

export const gibibyte = 2 ** 30;

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${grouped(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {string[]} items */
export const listed = (items) => new Intl.ListFormat("en-GB").format(items);

/** @param {string} name such as "idle-holder" or "input_stall" */
export const title = (name) => name.charAt(0).toUpperCase() + name.slice(1).replace(/[-_]/g, " ");

/** Spells rising numbers as "0-3, 7". @param {number[]} numbers */
export function ranges(numbers) {
  const starts = numbers.filter((n, i) => numbers[i - 1] !== n - 1);
  const ends = numbers.filter((n, i) => numbers[i + 1] !== n + 1);
  const parts = starts.map((start, i) => (start === ends[i] ? String(start) : `${start}-${ends[i]}`));
  return parts.slice(0, 12).join(", ") + (parts.length > 12 ? ", …" : "");
}

/** @type {Map<string, Intl.DateTimeFormat>} */
const clocks = new Map();

function wallClock() {
  const timeZone = zone();
  if (!clocks.has(timeZone)) {
    /** @type {Intl.DateTimeFormatOptions} Swedish dates are those of ISO 8601. */
    const style = { dateStyle: "short", timeStyle: "medium" };
    try {
      clocks.set(timeZone, new Intl.DateTimeFormat("sv", { ...style, timeZone }));
    } catch {
      clocks.set(timeZone, new Intl.DateTimeFormat("sv", { ...style, timeZone: "UTC" })); // the URL may have any text
    }
  }
  return /** @type {Intl.DateTimeFormat} */ (clocks.get(timeZone));
}

/** The zone that instants are spelt in. */
export const shownZone = () => wallClock().resolvedOptions().timeZone;

/** An instant in the chosen zone. @param {string | number} time RFC 3339, or Unix milliseconds */
export const instant = (time) => wallClock().format(new Date(time));

/** A time that the server has put in the chosen zone already. @param {string | null | undefined} time */
export const clock = (time) => time?.slice(0, 19).replace("T", " ").replace(" 00:00:00", "") ?? "–";

/** @param {string} time @param {string} now by the server's clock */
export const ago = (time, now) => `${span(Math.max(0, Date.parse(now) - Date.parse(time)) / 1000)} ago`;

/** @param {{from: string | null, to: string | null, zone: string}} answer */
export const windowOf = ({ from, to, zone }) => (from && to ? `${clock(from)} to ${clock(to)}, ${zone}` : `All records, ${zone}`);
