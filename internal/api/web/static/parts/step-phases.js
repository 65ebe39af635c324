// The phases of a run's steps, by rank and over time.

import { reading } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Legend, Stack } from "./bars.js";
import { Chart } from "./chart.js";
import { Card } from "./layout.js";
import { table } from "./table.js";

/** @typedef {{name: string, ms: number}} TimeUnit */

/**
 * Chooses seconds for steps of ten seconds or more, and milliseconds otherwise.
 * @param {number | null | undefined} stepMs
 * @returns {TimeUnit}
 */
export const unitFor = (stepMs) => (Number(stepMs) >= 10_000 ? { name: "s", ms: 1000 } : { name: "ms", ms: 1 });

/**
 * @param {number | null} ms
 * @param {TimeUnit} unit
 */
export const inUnit = (ms, unit) => (ms === null ? null : ms / unit.ms);

/**
 * Returns the time that no phase accounts for, or 0 if that is at most 0.5% of the step.
 * @param {StepPhases} step
 */
function otherMs(step) {
  const phases = [step.data_ms, step.forward_ms, step.backward_ms, step.optimizer_ms, step.aside_ms, step.wait_ms];
  const whole = Number(step.step_ms);
  let rest = whole;
  for (const ms of phases) rest -= Number(ms);
  return rest > 0.005 * whole ? rest : 0;
}

/**
 * @param {StepPhases} step
 * @returns {import("./bars.js").Part[]}
 */
function partsOf(step) {
  /**
   * @param {string} name
   * @param {string} tone
   * @param {number | null} ms
   */
  const part = (name, tone, ms) => ({ name, tone, size: Number(ms), text: reading(ms, " ms", 1) });
  return [
    part("Data", "kind-3", step.data_ms),
    part("Forward", "kind-4", step.forward_ms),
    part("Backward", "kind-0", step.backward_ms),
    part("Optimizer", "kind-2", step.optimizer_ms),
    part("Other", "kind-7", otherMs(step)),
    part("Checkpoint, eval", "kind-6", step.aside_ms),
    part("Waiting", "unallocated", step.wait_ms),
  ];
}

/** @param {number | null | undefined} excess undefined for the typical rank, and null if it is unknown */
function excessCell(excess) {
  if (excess === undefined) return "";
  if (excess === null) return null;
  return `${excess > 0 ? "+" : ""}${excess.toFixed(1)}%`;
}

/**
 * Compares the slowest ranks with a typical one.
 * @param {{map: StepMap, beside?: StepMap[]}} props beside has all the maps that share this one's scale
 */
export function PhaseBreakdown({ map, beside = [map] }) {
  const typical = /** @type {StepPhases} */ (map.typical);
  const slowest = map.slowest.map((rank) => ({
    ...rank,
    name: html`Rank ${rank.rank} <span class="quiet">${rank.host}</span>`,
  }));
  const rows = [...slowest, { ...typical, name: "Typical rank", excess_percent: undefined }];
  const longestMs = Math.max(...beside.flatMap((other) => other.slowest.map((rank) => Number(rank.step_ms))));
  const unit = unitFor(longestMs);
  const usedPhases = partsOf(typical).filter((_, i) => rows.some((row) => partsOf(row)[i].size > 0));
  return html`
    ${table("Phases by rank", rows, [
      ["Slowest", (row) => row.name],
      ["Mean step", (row) => html`<${Stack} parts=${partsOf(row)} whole=${longestMs} />`, "bar half"],
      ["Waits", (row) => reading(inUnit(row.wait_ms, unit), ` ${unit.name}`, 1), "figure"],
      ["Own work", (row) => excessCell(row.excess_percent), "figure"],
    ])}
    <${Legend} parts=${usedPhases.map(({ name, tone }) => ({ name, tone }))} />`;
}

/**
 * Charts the phases of the steps over the course of a run.
 * @param {{map: StepMap}} props
 */
export function StepTimes({ map }) {
  const typical = /** @type {StepPhases} */ (map.typical);
  const unit = unitFor(typical.step_ms);
  const columns = map.columns.map((step) => step && partsOf(step));
  const series = partsOf(typical)
    .map(({ name, tone }, i) => ({ name, tone, values: columns.map((parts) => parts && parts[i].size / unit.ms) }))
    .filter(({ values }) => values.some(Boolean));
  const names = columns.map((_, i) => String(map.first_step + i * map.steps_per_column));
  const note = `The mean of all ranks, in ${unit.name === "s" ? "seconds" : "milliseconds"}`;
  return html`<${Card} title="Step time" note=${note}>
    <${Chart} label="Step time by phase" names=${names} series=${series} unit=" ${unit.name}" height=${170} />
  <//>`;
}
