// The server's API, as far as this page uses it.

/**
 * @typedef {object} Figures
 * @property {number} jobs
 * @property {string} gpu_seconds
 * @property {string | null} cost
 * @property {string} unpriced_gpu_seconds
 * @property {string | null} hardware_cost
 * @property {string | null} unrecovered
 * @property {Record<"capacity" | "oversold" | "unavailable" | "unallocated", string | null>} split
 * @property {{median_seconds: string | null, p95_seconds: string | null}} wait
 */

/** @typedef {Record<"name" | "account" | "user" | "state", string | null>} JobName */
/** @typedef {Figures & {key: Record<string, string | null>, percent: string, job?: JobName}} Line */

/**
 * @typedef {object} Statement
 * @property {string | null} from
 * @property {string | null} to
 * @property {string} zone
 * @property {string[]} by
 * @property {string | null} currency
 * @property {Figures & {unallocated_cost: string | null}} total
 * @property {Line[]} lines
 * @property {number} line_count
 * @property {string[]} warnings
 */

/**
 * @typedef {object} Imported
 * @property {string} kind
 * @property {number} records
 * @property {number} added
 * @property {number} already_known
 * @property {number} samples_stored
 * @property {string[]} warnings
 * @property {{line: number, message: string}[]} problems
 * @property {number} problem_count
 */

/**
 * @typedef {object} Probe
 * @property {Partial<Record<string, string>>} tag
 * @property {Partial<Record<string, number>>} field
 * @property {number} ts
 */

const tokenKey = "gputally-token";

/** The server wants a token, or another one. */
export class NeedsToken extends Error {}

/** The server will not do this for this reader, now or later. */
class Refused extends Error {}

/** @param {string} token */
export function setToken(token) {
  sessionStorage.setItem(tokenKey, token);
}

/**
 * @param {string} path
 * @param {URLSearchParams} query
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
export async function call(path, query, options = {}) {
  const token = sessionStorage.getItem(tokenKey);
  /** @type {Record<string, string>} */
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let response;
  try {
    response = await fetch(`api/v1/${path}?${query}`, { ...options, headers });
  } catch {
    throw new Error("The server does not answer. Check that gputally serve is running.");
  }
  if (response.status === 401) {
    throw new NeedsToken(token ? "The server does not accept that token." : "");
  }
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    const details = (problem.errors ?? []).map((/** @type {{location: string, message: string}} */ e) => `${e.location}: ${e.message}`);
    throw new (response.status === 403 || response.status === 501 ? Refused : Error)(
      [problem.detail ?? `The server answered ${response.status}.`, ...details].join("; "),
    );
  }
  return response;
}

/**
 * @param {URLSearchParams} query
 * @returns {Promise<Statement>}
 */
export async function getStatement(query) {
  return (await call("statement", query)).json();
}

/** @returns {Promise<Probe[] | "refused" | null>} null if it failed for now */
export async function getProbes() {
  try {
    const snapshot = await (await call("../snapshot", new URLSearchParams({ tables: "gpu_probes" }))).json();
    return snapshot.tables[0]?.latest ?? [];
  } catch (error) {
    return error instanceof Refused || error instanceof NeedsToken ? "refused" : null;
  }
}

/**
 * @param {File} file
 * @param {URLSearchParams} options
 * @returns {Promise<Imported>}
 */
export async function importFile(file, options) {
  return (await call("import", changed(options, { name: file.name }), { method: "POST", body: file })).json();
}

/**
 * Returns a copy of query with some values set; "" removes one.
 * @param {URLSearchParams} query
 * @param {Record<string, string>} changes
 */
export function changed(query, changes) {
  const copy = new URLSearchParams(query);
  for (const [name, value] of Object.entries(changes)) {
    if (value) {
      copy.set(name, value);
    } else {
      copy.delete(name);
    }
  }
  return copy;
}
