// The heat map of a run's steps, which the server has reduced to fit a screen.

import { colour, scale, stripes } from "../lib/colours.js";
import { html } from "../lib/html.js";
import { here } from "../lib/route.js";
import { grouped } from "../lib/spell.js";
import { Legend, Ramp } from "./bars.js";
import { Cells } from "./cells.js";
import { Empty } from "./layout.js";
import { font } from "./surface.js";

export const zoomKeys = ["attempt", "first_rank", "last_rank", "first_step", "last_step"];

const [leftMargin, bottomMargin] = [56, 20];

/** @param {number} rows */
const rowHeight = (rows) => Math.min(Math.max(Math.floor(320 / rows), 3), 24);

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
    const height = Math.max(...beside.map(({ excess_percent: { length } }) => length * rowHeight(length)));
    const down = Math.floor(height / rows);
    /** @param {number} x */
    const edge = (x) => leftMargin + Math.round((x * (width - leftMargin)) / columns);
    const [rowGap, columnGap] = [Number(down >= 8), Number(down >= 8 && width - leftMargin >= 6 * columns)];
    const cells = values.map((_, i) => ({
      x: edge(i % columns),
      y: 6 + down * Math.floor(i / columns),
      width: edge((i % columns) + 1) - edge(i % columns) - columnGap,
      height: down - rowGap,
    }));
    return {
      cells,
      height: 6 + height + bottomMargin,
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
  return html`<${Cells} label="Heat map of own work by rank and step" arrange=${arrange} inputs=${[map, top, beside.length, culprits.join()]} />
    <${Legend} parts=${[{ name: "Unknown", tone: "unknown" }]}>
      <${Ramp} name="warm" from="As its peers" to="${top}% more work, or over" />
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
