// Calls to the server's public API.

import { encode } from "./route.js";
import { update } from "./session.js";

const tokenKey = "gputally-token";

export const token = () => sessionStorage.getItem(tokenKey) ?? "";

/** @param {string} secret "" signs out */
export function setToken(secret) {
  sessionStorage.setItem(tokenKey, secret);
}

/** An answer other than success. The status is 0 if there was none. */
export class Failure extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path below /api/v1/
 * @param {Params} [params]
 * @param {RequestInit} [options]
 */
export async function call(path, params = {}, options = {}) {
  const headers = new Headers(options.headers);
  if (token()) {
    // A header is bytes, and fetch refuses other characters.
    headers.set("Authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(token()))}`);
  }
  const response = await fetch(`api/v1/${path}?${encode(params)}`, { ...options, headers }).catch(() => {
    throw new Failure("The server does not answer. Check that gputally serve is running.", 0);
  });
  const access = response.headers.get("Gputally-Access");
  if (access) {
    update({
      access,
      zone: zoneOf(response),
      simulated: response.headers.has("Gputally-Simulated"),
      user: decodeURIComponent(response.headers.get("Gputally-User") ?? ""),
    });
    if (access === "ingest") update({ locked: "That token may only send records." });
  } else if (response.status === 401) {
    update({ locked: token() ? "The server does not accept that token." : "", hasProvider: response.headers.has("Gputally-Sign-In") });
  }
  if (!response.ok) {
    throw new Failure(await problemOf(response), response.status);
  }
  return response;
}

/** A server whose zone has no name is asked in UTC. @param {Response} response */
function zoneOf({ headers }) {
  const name = headers.get("Gputally-Zone");
  return name && name !== "Local" ? name : "UTC";
}

/** @param {Response} response */
async function problemOf(response) {
  /** @type {{detail?: string, errors?: {location: string, message: string}[]}} */
  const problem = await response.json().catch(() => ({}));
  const details = (problem.errors ?? []).map((error) => `${error.location}: ${error.message}`);
  return [problem.detail ?? `The server answered ${response.status}.`, ...details].join("; ");
}

/** @param {unknown} body @returns {RequestInit} */
export const posting = (body) => ({ method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/**
 * Saves an answer as a file, under the name that the server gives it. A plain link could not carry the token.
 * @param {Parameters<typeof call>} request
 */
export async function download(...request) {
  const response = await call(...request);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = fileName(response.headers.get("Content-Disposition") ?? "") || `result.${request[1]?.format}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @param {string} disposition */
function fileName(disposition) {
  const [, name = ""] = disposition.match(/filename\*?=(?:utf-8''|")?([^";]+)/) ?? [];
  return decodeURIComponent(name);
}

/**
 * Keeps as text the integers that a float would round.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
export function exactIntegers(_key, value, context) {
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "");
  return isRounded ? context?.source : value;
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
