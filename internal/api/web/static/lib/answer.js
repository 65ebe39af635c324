import { useEffect, useState } from "preact/hooks";
import { call, exactIntegers, Failure, messageOf, postJSON } from "./api.js";
import { subscribe } from "./live.js";
import { encode } from "./route.js";

/**
 * Freshness says when a request is repeated.
 * @typedef {object} Freshness
 * @property {import("./live.js").News[]} on the kinds of news that make the answer out of date
 * @property {number} least the shortest time between two requests, in milliseconds
 * @property {number} most the longest time between two requests, in milliseconds
 */

/** @satisfies {Record<string, Freshness>} */
export const fresh = {
  books: { on: ["events"], least: 5000, most: 30_000 },
  readings: { on: ["samples", "events"], least: 1500, most: 15_000 },
  history: { on: ["samples", "verdict"], least: 5000, most: 60_000 },
  never: { on: [], least: 0, most: Number.POSITIVE_INFINITY },
};

/** Without a timeout, a request that is never answered would block all later refreshes. */
const requestTimeoutMs = 180_000;

/** To spare a slow server, the pause after a request is at least this many times as long as the request took. */
const pauseFactor = 5;

const checkIntervalMs = 250;

/**
 * Calls the API, and calls it again when the answer may have changed. The last answer is kept until the next arrives.
 * @template T
 * @param {string | null} path null makes no request
 * @param {Params} [params]
 * @param {Freshness} [freshness]
 * @param {unknown} [body] makes the request a POST
 * @returns {Answer<T>}
 */
export function useAnswer(path, params = {}, freshness = fresh.books, body = undefined) {
  const key = path && `${path}?${encode(params)} ${JSON.stringify(body)}`;
  /** @type {Omit<Answer<T>, "loading"> & {key: string | null}} */
  const unanswered = { key: null, data: null, error: null, at: 0 };
  const [state, setState] = useState(unanswered);

  useEffect(() => {
    if (!path) return;
    return keepAsking(freshness, async (signal) => {
      try {
        const data = await fetchAnswer(path, params, body, signal);
        if (signal.aborted) return;
        setState({ key, data, error: null, at: Date.now() });
      } catch (cause) {
        if (signal.aborted) return;
        const error = cause instanceof Failure ? cause : new Failure(messageOf(cause), 0);
        // Earlier data is kept as a stale answer only if it answered the same request.
        setState((last) => (last.key === key ? { ...last, error } : { ...unanswered, key, error }));
      }
    });
  }, [key]);

  if (!path) return { data: null, error: null, at: 0, loading: false };
  return { ...state, loading: state.key !== key };
}

/**
 * @param {string} path
 * @param {Params} params
 * @param {unknown} body
 * @param {AbortSignal} cancelled
 */
async function fetchAnswer(path, params, body, cancelled) {
  const options = body ? postJSON(body) : {};
  const signal = AbortSignal.any([cancelled, AbortSignal.timeout(requestTimeoutMs)]);
  const response = await call(path, params, { ...options, signal });
  // Only SQL results have exact figures as JSON numbers. All other endpoints send them as strings.
  const reviver = path === "sql" ? exactIntegers : undefined;
  return JSON.parse(await response.text(), reviver);
}

/**
 * Calls ask at once, and again whenever a refresh is due. Calls never overlap.
 * @param {Freshness} freshness
 * @param {(signal: AbortSignal) => Promise<void>} ask
 * @returns {() => void} a function that stops the calls
 */
function keepAsking({ on, least, most }, ask) {
  const controller = new AbortController();
  let isAsking = false;
  let isOutdated = false;
  let isUrgent = true;
  let answeredAt = 0;
  let pauseMs = 0;

  function isDue() {
    if (isAsking) return false;
    if (isUrgent) return true;
    const age = Date.now() - answeredAt;
    if (document.hidden || age < pauseMs) return false;
    return isOutdated || age >= most;
  }

  async function askIfDue() {
    if (!isDue()) return;
    const askedAt = Date.now();
    isAsking = true;
    isOutdated = false;
    isUrgent = false;
    await ask(controller.signal);
    isAsking = false;
    answeredAt = Date.now();
    pauseMs = Math.max(least, pauseFactor * (answeredAt - askedAt));
  }

  const unsubscribe = subscribe((news) => {
    if (news === "resync") isUrgent = true;
    if (on.includes(news)) isOutdated = true;
    void askIfDue();
  });
  const timer = setInterval(askIfDue, checkIntervalMs);
  void askIfDue();
  return () => {
    controller.abort();
    unsubscribe();
    clearInterval(timer);
  };
}
