// Small helpers for numbers that need not be exact.

export const dayMs = 86_400_000;

/**
 * @param {number} value
 * @param {number} min
 * @param {number} max
 */
export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** @param {number[]} values */
export const addUp = (values) => values.reduce((total, value) => total + value, 0);

/**
 * @param {string} from in RFC 3339
 * @param {string} to in RFC 3339
 */
export const secondsBetween = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;
