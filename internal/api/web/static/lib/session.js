// What every page needs to know of the server and the reader.

export const session = {
  /** What the token may do: "write", "read", read some "accounts", or only "ingest". */
  access: "write",
  /** Who signed in through the provider, or "". */
  user: "",
  /** The server's zone, which pages use unless the URL names another. */
  zone: "UTC",
  hasProvider: false,
  simulated: false,
  /** @type {string | null} why the server wants a token, or null if it does not */
  locked: null,
  /** @type {Sources | null} null for a token that is limited to accounts */
  sources: null,
  /** @type {"connecting" | "live" | "offline"} */
  connection: "connecting",
};

/** @type {Set<() => void>} */
const watchers = new Set();

/** @param {() => void} redraw is called when the session, the URL or the theme changes */
export function watch(redraw) {
  watchers.add(redraw);
}

/** @param {Partial<typeof session>} [changes] */
export function update(changes) {
  if (!changes || Object.entries(changes).some(([key, value]) => Reflect.get(session, key) !== value)) {
    Object.assign(session, changes);
    for (const redraw of watchers) redraw();
  }
}

export const seesAll = () => session.access !== "accounts";
export const mayWrite = () => session.access === "write";
export const hasSamples = () => session.sources?.has_sample_store ?? false;

export function isEmpty() {
  const given = session.sources;
  return given !== null && given.attempts + given.nodes + given.gpus + given.runs + given.sample_tables === 0;
}
