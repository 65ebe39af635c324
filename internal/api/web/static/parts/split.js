// How held time was spent, as a statement splits it.

import { hours, title } from "../lib/format.js";

/** The states that a held GPU can be in. Each is also the name of its colour. */
export const heldStates = /** @type {const} */ (["active", "idle", "hung", "starting", "unknown"]);

/**
 * @param {Figures} figures
 * @returns {import("./bars.js").Part[]}
 */
export function heldParts({ split }) {
  return heldStates.map((state) => ({
    name: title(state),
    tone: state,
    size: Number(split[state]),
    text: hours(split[state]),
  }));
}

/**
 * Reports whether any telemetry says what the held GPUs did.
 * @param {Figures} figures
 */
export const isObserved = ({ split }) => Number(split.active) + Number(split.idle) + Number(split.hung) > 0;
