// The URL holds all the state of a page, so that a link shows what its sender saw.

import { isEmpty, session, update } from "./session.js";

export const windowKeys = ["month", "since", "from", "to", "range"];
/** These follow the reader from page to page. */
const sharedKeys = [...windowKeys, "tz", "rate", "currency"];

const current = () => new URLSearchParams(location.search);

/** @param {string} name */
export const param = (name) => current().get(name) ?? "";

/** The KEY=VALUE filters in force. */
export const filters = () => current().getAll("where");

/** @param {Params} params a list repeats its name, and what is empty is left out */
export function encode(params) {
  const query = new URLSearchParams();
  for (const [name, given] of Object.entries(params)) {
    for (const value of [given].flat()) {
      if (value !== "" && value !== null && value !== undefined) query.append(name, String(value));
    }
  }
  return query.toString();
}

/** @param {string[]} names @returns {Params} */
export const paramsNamed = (names) => Object.fromEntries(names.map((name) => [name, current().getAll(name)]));

/** The address of another page. @param {string} page @param {Params} [params] */
export const to = (page, params) => `?${encode({ page, ...paramsNamed(sharedKeys), ...params })}`;

/** The address of this page with some changes, from the start of its list. @param {Params} changes */
export const here = (changes) => `?${encode({ page: "", ...paramsNamed([...current().keys()]), offset: "", before: "", ...changes })}`;

/** Changes that replace the window. @param {Params} window @returns {Params} */
export const during = (window) => ({ ...Object.fromEntries(windowKeys.map((name) => [name, ""])), ...window });

export function pageName() {
  // A URL with a statement's own parameters is a link to that statement.
  const isStatement = ["by", "where", "account", "spread"].some((name) => current().has(name));
  return param("page") || (isStatement ? "costs" : isEmpty() ? "setup" : "overview");
}

/** The window in force. With none chosen, it is this month, or all the records if they end before it. @returns {Params} */
export function chosenWindow() {
  if (windowKeys.some(param) || (pageName() === "costs" && !param("page"))) {
    return paramsNamed(["month", "since", "from", "to"]);
  }
  const { latest_hold: latest, time } = session.sources ?? {};
  return time && latest?.slice(0, 7) !== time.slice(0, 7) ? {} : { month: "this" };
}

export const zone = () => param("tz") || session.zone;

/** The rate that stands in for the prices, if the URL has one. @returns {Params} */
export const whatIf = () => (param("rate") ? paramsNamed(["rate", "currency"]) : {});

/** What every figure and time is asked with, so that all pages agree. @returns {Params} */
export const terms = () => ({ tz: zone(), ...whatIf() });

/** @returns {Params} */
export const windowParams = () => ({ ...chosenWindow(), tz: zone() });

/** What statements, jobs and findings are asked with. @returns {Params} */
export const selection = () => ({
  ...windowParams(),
  ...whatIf(),
  ...paramsNamed(["where", "account", "spread", "until_seen", "origin"]),
});

/** @param {string} address */
export function go(address) {
  history.pushState(null, "", address);
  update();
}

export function followLinks() {
  addEventListener("popstate", () => update());
  document.addEventListener("click", (event) => {
    const address = event.target instanceof Element ? event.target.closest("a")?.getAttribute("href") : null;
    if (address?.startsWith("?") && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
      event.preventDefault();
      go(address);
    }
  });
}

/** @param {string} id @param {string | null} [cluster] */
export const toJob = (id, cluster) => to("jobs", { job: id, cluster });

/** A run is its name within one account and cluster. With neither, its page offers a choice if there is one to make. */
export const runKeys = ["run", "account", "cluster"];

/** What tells a run from the others of its name. The API takes "-" for none. @param {Run} run */
export const keyOfRun = ({ run, account, cluster }) => ({ run, account: account ?? "-", cluster: cluster ?? "-" });

/** @param {Run} run */
export const toRun = (run) => to("runs", keyOfRun(run));

/** The jobs behind a line of a statement. @param {Record<string, string | null>} [key] */
export const toJobs = (key = {}) => to("jobs", { where: narrowed(key) });

/** The filters in force, with those of key in place of any on the same names. @param {Record<string, string | null>} key */
export function narrowed(key) {
  const kept = filters().filter((filter) => !(filter.split("=")[0] in key));
  return [...kept, ...Object.entries(key).map(([name, value]) => `${name}=${value ?? ""}`)];
}
