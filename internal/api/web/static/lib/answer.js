import { useEffect, useState } from "preact/hooks";
import { call, exactIntegers, Failure, messageOf, posting } from "./api.js";
import { subscribe } from "./live.js";
import { encode } from "./route.js";

/**
 * How an answer is kept fresh: the news that outdates it, and the least and most time between two requests.
 * @typedef {{on: import("./live.js").News[], least: number, most: number}} Freshness
 */

/** @satisfies {Record<string, Freshness>} */
export const fresh = {
  books: { on: ["events"], least: 5000, most: 30_000 },
  readings: { on: ["samples", "events"], least: 1500, most: 15_000 },
  history: { on: ["samples", "verdict"], least: 5000, most: 60_000 },
  never: { on: [], least: 0, most: Number.POSITIVE_INFINITY },
};

/** A request that is never answered would otherwise hold up all that follow it. */
const patience = 180_000;

/** A page leaves the server this many times as long to rest as an answer took. */
const rest = 5;

/**
 * Asks the API, and asks again when the answer may have changed. The last answer stays while the next is awaited.
 * @template T
 * @param {string | null} path null asks nothing
 * @param {Params} [params]
 * @param {Freshness} [freshness]
 * @param {unknown} [body] makes it a POST
 * @returns {Answer<T>}
 */
export function useAnswer(path, params = {}, freshness = fresh.books, body = undefined) {
  const key = path && `${path}?${encode(params)} ${JSON.stringify(body)}`;
  const [state, setState] = useState(
    /** @type {Omit<Answer<T>, "loading"> & {key: string | null}} */ ({ key: null, data: null, error: null, at: 0 }),
  );
  useEffect(() => {
    if (!path) return;
    return keepAsking(freshness, async (signal) => {
      try {
        const options = { ...(body ? posting(body) : {}), signal: AbortSignal.any([signal, AbortSignal.timeout(patience)]) };
        const response = await call(path, params, options);
        // Only SQL answers with exact figures that are not strings.
        const data = JSON.parse(await response.text(), path === "sql" ? exactIntegers : undefined);
        if (!signal.aborted) setState({ key, data, error: null, at: Date.now() });
      } catch (cause) {
        const error = cause instanceof Failure ? cause : new Failure(messageOf(cause), 0);
        // What answered another question must not pass for a stale answer to this one.
        if (!signal.aborted) setState((last) => (last.key === key ? { ...last, error } : { key, data: null, error, at: 0 }));
      }
    });
  }, [key]);
  return path ? { ...state, loading: state.key !== key } : { data: null, error: null, at: 0, loading: false };
}

/**
 * @param {Freshness} freshness
 * @param {(signal: AbortSignal) => Promise<void>} ask
 * @returns {() => void} stops it
 */
function keepAsking({ on, least, most }, ask) {
  const stop = new AbortController();
  let [asking, outdated, urgent, answered, pause] = [false, false, true, 0, 0];
  async function check() {
    const age = Date.now() - answered;
    if (asking || !(urgent || (!document.hidden && age >= pause && (outdated || age >= most)))) return;
    const began = Date.now();
    [asking, outdated, urgent] = [true, false, false];
    await ask(stop.signal);
    [asking, answered] = [false, Date.now()];
    pause = Math.max(least, rest * (answered - began));
  }
  const unsubscribe = subscribe((news) => {
    urgent ||= news === "resync";
    outdated ||= on.includes(news);
    void check();
  });
  const timer = setInterval(check, 250);
  void check();
  return () => {
    stop.abort();
    unsubscribe();
    clearInterval(timer);
  };
}
