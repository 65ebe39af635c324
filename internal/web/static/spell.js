// Figures arrive as exact decimal strings, and are shown without passing through floats.

/** @param {string | number} decimal */
export function grouped(decimal) {
  return String(decimal).replace(/\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
}

/** @param {string} seconds GPU-seconds, with up to nine decimals */
export function hours(seconds) {
  const [whole, fraction = ""] = seconds.split(".");
  const nanoseconds = BigInt(whole + fraction.padEnd(9, "0"));
  const hundredths = (nanoseconds + 18_000_000_000n) / 36_000_000_000n;
  if (hundredths === 0n && nanoseconds > 0n) {
    return "<0.01";
  }
  return grouped(`${hundredths / 100n}.${String(hundredths % 100n).padStart(2, "0")}`);
}

/** @param {string | null} seconds */
export function wait(seconds) {
  if (seconds === null) {
    return "-";
  }
  const s = Math.round(Number(seconds));
  /** @type {(large: number, unit: string, small: number, smallUnit: string) => string} */
  const both = (large, unit, small, smallUnit) => `${Math.floor(large)}${unit}${String(Math.floor(small)).padStart(2, "0")}${smallUnit}`;
  if (s < 60) return `${s}s`;
  if (s < 3600) return both(s / 60, "m", s % 60, "s");
  if (s < 86400) return both(s / 3600, "h", (s / 60) % 60, "m");
  return both(s / 86400, "d", (s / 3600) % 24, "h");
}

/** @param {string} time RFC 3339, in the statement's zone */
export function clock(time) {
  return time.slice(0, 19).replace("T", " ").replace(" 00:00:00", "");
}
