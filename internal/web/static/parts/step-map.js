// The pictures of a run's steps, which the server has reduced to fit a screen.

import { colour, scale, stripes } from "../lib/colours.js";
import { html } from "../lib/html.js";
import { here } from "../lib/route.js";
import { grouped, reading, title } from "../lib/spell.js";
import { Legend, Ramp, Stack } from "./bars.js";
import { Cells } from "./cells.js";
import { Chart } from "./chart.js";
import { Empty } from "./layout.js";
import { font } from "./surface.js";
import { table } from "./table.js";

export const zoomKeys = ["attempt", "first_rank", "last_rank", "first_step", "last_step"];

const [leftMargin, bottomMargin] = [74, 20];

/** The first and last number that a row or a column stands for. @param {number} place @param {number} first @param {number} each @param {number} last */
const covered = (place, first, each, last) => [first + place * each, Math.min(first + (place + 1) * each - 1, last)];
/** @param {StepMap} map @param {number} y */
const ranksOf = (map, y) => covered(y, map.first_rank, map.ranks_per_row, map.last_rank);
/** @param {StepMap} map @param {number} x */
const stepsOf = (map, x) => covered(x, map.first_step, map.steps_per_column, map.last_step);
/** @param {string} noun @param {number[]} ends */
const spelt = (noun, [first, last]) => (first === last ? `${noun} ${first}` : `${noun}s ${first}-${last}`);

/**
 * The excess that gets the strongest colour. It follows the worst rank's usual excess, so that
 * warm-up and single pauses do not wash a straggler out, and is high enough to leave noise pale.
 * @param {StepMap[]} maps
 */
function topOf(maps) {
  return 5 * Math.ceil(Math.max(15, ...maps.map((map) => map.slowest[0]?.excess_percent ?? 0)) / 5);
}

/** @param {{map: StepMap, beside?: StepMap[], culprits: number[], zooms?: boolean}} props */
export function StepHeatMap({ map, beside = [map], culprits, zooms }) {
  if (map.excess_percent.length === 0) {
    return html`<${Empty} title="No steps are stored">They have passed the retention, or the run sent only heartbeats. Its verdict is kept for good.<//>`;
  }
  const [rows, columns, top] = [map.excess_percent.length, map.columns.length, topOf(beside)];
  const values = map.excess_percent.flat();
  /** @param {number} width @returns {import("./cells.js").Picture} */
  function arrange(width) {
    const down = Math.min(Math.max(Math.floor(320 / rows), 3), 24);
    /** @param {number} x */
    const edge = (x) => leftMargin + Math.round((x * (width - leftMargin)) / columns);
    const gap = down >= 8 && width - leftMargin >= 6 * columns ? 1 : 0;
    const cells = values.map((_, i) => ({
      x: edge(i % columns),
      y: 6 + down * Math.floor(i / columns),
      width: edge((i % columns) + 1) - edge(i % columns) - gap,
      height: down - gap,
    }));
    return {
      cells,
      height: 6 + rows * down + bottomMargin,
      paint(context) {
        const [paint, missing] = [scale("warm"), stripes(context)];
        // Squaring keeps noise pale.
        const shades = Map.groupBy(cells, (_, i) => (values[i] === null ? missing : paint((Math.max(values[i], 0) / top) ** 2)));
        for (const [{ fill }, alike] of shades) {
          context.fillStyle = fill;
          for (const { x, y, width, height } of alike) context.fillRect(x, y, width, height);
        }
        paintAxes(context, map, culprits, down, edge);
      },
      describe(i) {
        const excess = values[i] === null ? "unknown" : `${values[i] > 0 ? "+" : ""}${values[i]}%`;
        return html`<b>${spelt("Rank", ranksOf(map, Math.floor(i / columns)))}, ${spelt("step", stepsOf(map, i % columns))}</b>
          <p>${map.ranks_per_row > 1 ? "The worst one's work" : "Own work"}<span>${excess}</span></p>`;
      },
      address: (i) => (zooms ? zoomedTo(map, i % columns, Math.floor(i / columns)) : null),
    };
  }
  const reduced = map.ranks_per_row > 1 ? `A row is the worst of ${grouped(map.ranks_per_row)} ranks.` : "";
  return html`<${Cells} label="Heat map of own work by rank and step" arrange=${arrange} inputs=${[map, top, culprits.join()]} />
    <${Legend} parts=${[{ name: "Unknown", tone: "unknown" }]}>
      <${Ramp} name="warm" from="As its peers" to="${top}% more work" />
      <li>${reduced} ${zooms && (reduced || map.steps_per_column > 1) && "Choose a cell to zoom in."}</li>
    <//>`;
}

/** Ranks come apart first, and then steps. @param {StepMap} map @param {number} x @param {number} y */
function zoomedTo(map, x, y) {
  const [rank, step] = [ranksOf(map, y), stepsOf(map, x)];
  if (map.ranks_per_row > 1) return here({ first_rank: rank[0], last_rank: rank[1] });
  return map.steps_per_column > 1 ? here({ first_step: Math.max(step[0] - 40, 0), last_step: step[1] + 40 }) : null;
}

/** @param {CanvasRenderingContext2D} context @param {StepMap} map @param {number[]} culprits @param {number} down @param {(x: number) => number} edge */
function paintAxes(context, map, culprits, down, edge) {
  const [rows, columns] = [map.excess_percent.length, map.columns.length];
  /** @type {number[]} */
  const taken = [];
  /** @param {number} row @param {string} text */
  function label(row, text) {
    const y = 6 + down * (row + 0.5);
    if (row < 0 || row >= rows || taken.some((other) => Math.abs(other - y) < 13)) return;
    taken.push(y);
    context.fillText(text, leftMargin - 6, y);
  }
  Object.assign(context, { font: font(11, 700), fillStyle: colour("bad"), textAlign: "right", textBaseline: "middle" });
  for (const rank of culprits) label(Math.floor((rank - map.first_rank) / map.ranks_per_row), `${rank} ►`);
  Object.assign(context, { font: font(11), fillStyle: colour("quiet") });
  for (let y = 0; y < rows; y += 2 ** Math.ceil(Math.log2(Math.max(20 / down, 1))))
    label(y, `${y === 0 ? "rank " : ""}${ranksOf(map, y)[0]}`);
  context.textAlign = "left";
  const every = 10 * Math.ceil((9 * columns) / (edge(columns) - leftMargin));
  for (let x = 0; x < columns && edge(x) + 40 < edge(columns); x += every)
    context.fillText(`${x === 0 ? "step " : ""}${stepsOf(map, x)[0]}`, edge(x), 18 + rows * down);
}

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
    name: { checkpoint: "Checkpoints and evaluation", wait: "Waiting for others" }[name] ?? title(name),
    tone,
    size: Number(sizes[name]),
    text: reading(sizes[name], "", 1),
  }));
}

/** The slowest ranks beside a typical one. @param {{map: StepMap, beside?: StepMap[]}} props */
export function PhaseBreakdown({ map, beside = [map] }) {
  const slowest = map.slowest.map((rank) => ({ ...rank, name: html`Rank ${rank.rank} <span class="quiet">${rank.host}</span>` }));
  const rows = [...slowest, { .../** @type {StepPhases} */ (map.typical), name: "Typical rank", excess_percent: undefined }];
  const whole = Math.max(...beside.flatMap((other) => other.slowest.map((rank) => Number(rank.step_ms))));
  const used = partsOf(rows[0]).filter((_, i) => rows.some((row) => partsOf(row)[i].size > 0));
  /** @param {number | null | undefined} excess */
  const signed = (excess) => (excess === undefined ? "" : excess === null ? null : `${excess > 0 ? "+" : ""}${excess.toFixed(1)}%`);
  return html`${table("Phases by rank", rows, [
    ["Slowest", (row) => row.name],
    ["Mean step", (row) => html`<${Stack} parts=${partsOf(row)} whole=${whole} />`, "bar half"],
    ["Waits", (row) => reading(row.wait_ms, "", 1), "figure"],
    ["Own work", (row) => signed(row.excess_percent), "figure"],
  ])}<${Legend} parts=${used.map(({ name, tone }) => ({ name, tone }))} />`;
}

/** @param {{map: StepMap}} props */
export function StepTimes({ map }) {
  const columns = map.columns.map((step) => step && partsOf(step));
  const series = partsOf(/** @type {StepPhases} */ (map.typical))
    .map(({ name, tone }, i) => ({ name, tone, values: columns.map((parts) => parts?.[i].size ?? null) }))
    .filter(({ values }) => values.some(Boolean));
  return html`<${Chart} label="Step time by phase" names=${columns.map((_, x) => String(stepsOf(map, x)[0]))} series=${series} unit=" ms" height=${170} />`;
}
