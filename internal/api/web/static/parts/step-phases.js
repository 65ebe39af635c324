// The parts of a run's steps, by rank and over time.

import { html } from "../lib/html.js";
import { reading, title } from "../lib/spell.js";
import { Legend, Stack } from "./bars.js";
import { Chart } from "./chart.js";
import { Card } from "./layout.js";
import { table } from "./table.js";

/** The unit for a step of some milliseconds, and its size. @param {number | null | undefined} ms @returns {[string, number]} */
export const unitOf = (ms) => (Number(ms) >= 10_000 ? ["s", 1000] : ["ms", 1]);

const phaseTones = {
  data: "kind-3",
  forward: "kind-4",
  backward: "kind-0",
  optimizer: "kind-2",
  other: "kind-7",
  checkpoint: "kind-6",
  wait: "unallocated",
};

/** @param {StepPhases} step @returns {import("./bars.js").Part[]} */
function partsOf(step) {
  const named = {
    data: step.data_ms,
    forward: step.forward_ms,
    backward: step.backward_ms,
    optimizer: step.optimizer_ms,
    checkpoint: step.aside_ms,
    wait: step.wait_ms,
  };
  const other = Object.values(named).reduce((left, ms) => Number(left) - Number(ms), step.step_ms);
  /** @type {Record<string, number | null>} */
  const sizes = { ...named, other: Number(other) > 0.005 * Number(step.step_ms) ? other : 0 };
  return Object.entries(phaseTones).map(([name, tone]) => ({
    name: { checkpoint: "Checkpoint, eval", wait: "Waiting" }[name] ?? title(name),
    tone,
    size: Number(sizes[name]),
    text: reading(sizes[name], " ms", 1),
  }));
}

/** The slowest ranks beside a typical one. @param {{map: StepMap, beside?: StepMap[]}} props */
export function PhaseBreakdown({ map, beside = [map] }) {
  const slowest = map.slowest.map((rank) => ({ ...rank, name: html`Rank ${rank.rank} <span class="quiet">${rank.host}</span>` }));
  const rows = [...slowest, { .../** @type {StepPhases} */ (map.typical), name: "Typical rank", excess_percent: undefined }];
  const whole = Math.max(...beside.flatMap((other) => other.slowest.map((rank) => Number(rank.step_ms))));
  const [unit, ms] = unitOf(whole);
  const used = partsOf(rows[0]).filter((_, i) => rows.some((row) => partsOf(row)[i].size > 0));
  /** @param {number | null | undefined} excess */
  const signed = (excess) => (excess === undefined ? "" : excess === null ? null : `${excess > 0 ? "+" : ""}${excess.toFixed(1)}%`);
  return html`${table("Phases by rank", rows, [
    ["Slowest", (row) => row.name],
    ["Mean step", (row) => html`<${Stack} parts=${partsOf(row)} whole=${whole} />`, "bar half"],
    ["Waits", (row) => reading(row.wait_ms && row.wait_ms / ms, ` ${unit}`, 1), "figure"],
    ["Own work", (row) => signed(row.excess_percent), "figure"],
  ])}<${Legend} parts=${used.map(({ name, tone }) => ({ name, tone }))} />`;
}

/** @param {{map: StepMap}} props */
export function StepTimes({ map }) {
  const [unit, ms] = unitOf(map.typical?.step_ms);
  const columns = map.columns.map((step) => step && partsOf(step));
  const series = partsOf(/** @type {StepPhases} */ (map.typical))
    .map(({ name, tone }, i) => ({ name, tone, values: columns.map((parts) => parts && parts[i].size / ms) }))
    .filter(({ values }) => values.some(Boolean));
  const names = columns.map((_, x) => String(map.first_step + x * map.steps_per_column));
  return html`<${Card} title="Step time" note="The mean of all ranks, in ${unit === "s" ? "seconds" : "milliseconds"}">
    <${Chart} label="Step time by phase" names=${names} series=${series} unit=" ${unit}" height=${170} />
  <//>`;
}
