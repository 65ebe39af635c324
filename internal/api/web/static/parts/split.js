// How held time was spent, as a statement splits it.

import { hours, title } from "../lib/spell.js";

/** Each is also the name of its colour. */
export const ways = /** @type {const} */ (["active", "idle", "hung", "starting", "unknown"]);

/** @param {Figures} figures @returns {import("./bars.js").Part[]} */
export const heldParts = ({ split }) =>
  ways.map((way) => ({ name: title(way), tone: way, size: Number(split[way]), text: hours(split[way]) }));

/** Whether anything says what the held GPUs did. @param {Figures} figures */
export const isObserved = ({ split }) => Number(split.active) + Number(split.idle) + Number(split.hung) > 0;
