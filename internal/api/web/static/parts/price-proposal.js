import { update } from "../lib/session.js";

/**
 * @typedef {object} Proposal
 * @property {string} name what the preview calls it
 * @property {string} yaml
 * @property {string} [file] the file that it came from
 * @property {number} [replaces] the version that was edited to make it
 */

/** @type {Proposal | null} */
let proposal = null;

export const currentProposal = () => proposal;

/**
 * Makes the Prices tab show what a price book would do.
 * @param {Proposal | null} next null drops the proposal
 */
export function propose(next) {
  proposal = next;
  update();
}
