// How the verdict on a training run is shown.

import { instant } from "../lib/format.js";
import { badge } from "./layout.js";

/** @type {Record<string, string>} */
const verdictNames = {
  rank: "slow rank",
  node: "slow node",
  stage: "uneven stages",
  data: "data",
  network: "network",
  hang: "hang",
  none: "healthy",
};

/** @type {Record<string, "good" | "bad" | "plain">} */
const verdictTones = { hang: "bad", none: "good", unknown: "plain" };

/** @param {Verdict} run */
export const isTroubled = ({ verdict }) => verdict !== "none" && verdict !== "unknown";

/** @param {Verdict} run */
export const verdictBadge = ({ verdict }) => badge(verdictNames[verdict] ?? verdict, verdictTones[verdict] ?? "warn");

/**
 * Says when a run was last active. The run's own clock is preferred, because its steps may have arrived much later.
 * @param {Run} run
 */
export function lastActivity({ state, heard, last_line: lastLine }) {
  if (state === "finished") return lastLine ? `at ${instant(lastLine)}` : "at an unknown time";
  return lastLine ? `last line at ${instant(lastLine)}` : `last heard ${instant(heard)}`;
}
