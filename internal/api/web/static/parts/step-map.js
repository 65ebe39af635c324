// The heat map of a run's steps, which the server has reduced to fit a screen.

import { colour, scale, stripes } from "../lib/colours.js";
import { grouped } from "../lib/format.js";
import { html } from "../lib/html.js";
import { clamp } from "../lib/numbers.js";
import { here } from "../lib/route.js";
import { Legend, Ramp } from "./bars.js";
import { Cells } from "./cells.js";
import { Empty } from "./layout.js";
import { font } from "./surface.js";

export const zoomKeys = ["attempt", "first_rank", "last_rank", "first_step", "last_step"];

// Sizes are in pixels.
const leftMargin = 56;
const topMargin = 6;
const bottomMargin = 20;
const minLabelDistance = 13;

/** Zooming in on a column also shows this many steps on each side of it. */
const contextSteps = 40;

/** @typedef {{first: number, last: number}} Span */

/**
 * @typedef {object} Grid
 * @property {number} rows
 * @property {number} columns
 * @property {number} rowHeight
 * @property {(column: number) => number} leftOf
 */

/**
 * Returns the ranks that a row stands for.
 * @param {StepMap} map
 * @param {number} row
 * @returns {Span}
 */
function ranksOf(map, row) {
  const first = map.first_rank + row * map.ranks_per_row;
  return { first, last: Math.min(first + map.ranks_per_row - 1, map.last_rank) };
}

/**
 * Returns the steps that a column stands for.
 * @param {StepMap} map
 * @param {number} column
 * @returns {Span}
 */
function stepsOf(map, column) {
  const first = map.first_step + column * map.steps_per_column;
  return { first, last: Math.min(first + map.steps_per_column - 1, map.last_step) };
}

/**
 * @param {string} noun
 * @param {Span} span
 */
const spanText = (noun, { first, last }) => (first === last ? `${noun} ${first}` : `${noun}s ${first}-${last}`);

/** @param {StepMap} map */
function naturalHeight(map) {
  const rows = map.excess_percent.length;
  return rows * clamp(Math.floor(320 / rows), 3, 24);
}

/**
 * Returns the excess, in percent, that gets the strongest colour. It follows the worst rank's usual excess, so that
 * warm-up and single pauses do not wash a straggler out. It is at least 15, to leave noise pale.
 * @param {StepMap[]} maps
 */
function scaleTop(maps) {
  const worst = Math.max(15, ...maps.map((map) => map.slowest[0]?.excess_percent ?? 0));
  return 5 * Math.ceil(worst / 5);
}

/**
 * @param {object} props
 * @param {StepMap} props.map
 * @param {StepMap[]} [props.beside] all the maps that share this one's height and colour scale
 * @param {number[]} props.culprits the ranks to point at
 * @param {boolean} [props.zooms] whether a click zooms in
 */
export function StepHeatMap({ map, beside = [map], culprits, zooms }) {
  if (map.excess_percent.length === 0) {
    return html`<${Empty} title="No steps are stored">
      They have passed the retention, or the run sent only heartbeats. Its verdict is kept for good.
    <//>`;
  }
  const top = scaleTop(beside);
  const rows = map.excess_percent.length;
  const columns = map.columns.length;

  /**
   * @param {number} width
   * @returns {import("./cells.js").Picture}
   */
  function arrange(width) {
    const height = Math.max(...beside.map(naturalHeight));
    /** @type {Grid} */
    const grid = {
      rows,
      columns,
      rowHeight: Math.floor(height / rows),
      leftOf: (column) => leftMargin + Math.round((column * (width - leftMargin)) / columns),
    };
    const cells = cellsOf(map, grid);
    return {
      cells,
      height: topMargin + height + bottomMargin,
      paint(context) {
        paintCells(context, cells, top);
        paintRankAxis(context, map, grid, culprits);
        paintStepAxis(context, map, grid);
      },
      describe: (i) => describe(map, cells[i]),
      address: (i) => (zooms ? zoomAddress(map, cells[i]) : null),
    };
  }

  const mergesRanks = map.ranks_per_row > 1;
  const mergeNote = mergesRanks && `A row is the worst of ${grouped(map.ranks_per_row)} ranks.`;
  const zoomNote = zooms && (mergesRanks || map.steps_per_column > 1) && "Choose a cell to zoom in.";
  const inputs = [map, top, beside.length, culprits.join()];
  return html`
    <${Cells} label="Heat map of own work by rank and step" arrange=${arrange} inputs=${inputs} />
    <${Legend} parts=${[{ name: "Unknown", tone: "unknown" }]}>
      <${Ramp} name="warm" from="As its peers" to="${top}% more work, or over" />
      <li>${mergeNote} ${zoomNote}</li>
    <//>`;
}

/** @typedef {import("./cells.js").Box & {row: number, column: number, excess: number | null}} StepCell */

/**
 * @param {StepMap} map
 * @param {Grid} grid
 * @returns {StepCell[]}
 */
function cellsOf(map, { columns, rowHeight, leftOf }) {
  // Only cells that are large enough are set apart by a gap.
  const rowGap = rowHeight >= 8 ? 1 : 0;
  const columnGap = leftOf(columns) - leftMargin >= 6 * columns ? rowGap : 0;
  return map.excess_percent.flatMap((values, row) =>
    values.map((excess, column) => ({
      row,
      column,
      excess,
      x: leftOf(column),
      y: topMargin + row * rowHeight,
      width: leftOf(column + 1) - leftOf(column) - columnGap,
      height: rowHeight - rowGap,
    })),
  );
}

/**
 * @param {StepMap} map
 * @param {StepCell} cell
 */
function describe(map, { row, column, excess }) {
  const subject = map.ranks_per_row > 1 ? "The worst one's work" : "Own work";
  const sign = Number(excess) > 0 ? "+" : "";
  const figure = excess === null ? "unknown" : `${sign}${excess}%`;
  return html`
    <b>${spanText("Rank", ranksOf(map, row))}, ${spanText("step", stepsOf(map, column))}</b>
    <p>${subject}<span>${figure}</span></p>`;
}

/**
 * Zooms in on ranks until each has its own row, and then on steps.
 * @param {StepMap} map
 * @param {StepCell} cell
 */
function zoomAddress(map, { row, column }) {
  if (map.ranks_per_row > 1) {
    const { first, last } = ranksOf(map, row);
    return here({ first_rank: first, last_rank: last });
  }
  if (map.steps_per_column > 1) {
    const { first, last } = stepsOf(map, column);
    return here({ first_step: Math.max(first - contextSteps, 0), last_step: last + contextSteps });
  }
  return null;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {StepCell[]} cells
 * @param {number} top
 */
function paintCells(context, cells, top) {
  const paintFor = scale("warm");
  const unknownPaint = stripes(context);
  /**
   * Squaring the fraction keeps noise pale.
   * @param {StepCell} cell
   */
  const paintOf = ({ excess }) => (excess === null ? unknownPaint : paintFor((Math.max(excess, 0) / top) ** 2));
  for (const [{ fill }, group] of Map.groupBy(cells, paintOf)) {
    context.fillStyle = fill;
    for (const { x, y, width, height } of group) context.fillRect(x, y, width, height);
  }
}

/**
 * Labels the culprits first, and then other ranks wherever there is room.
 * @param {CanvasRenderingContext2D} context
 * @param {StepMap} map
 * @param {Grid} grid
 * @param {number[]} culprits
 */
function paintRankAxis(context, map, { rows, rowHeight }, culprits) {
  /** @type {number[]} */
  const labelledYs = [];
  /**
   * @param {number} row
   * @param {string} text
   */
  function label(row, text) {
    const y = topMargin + rowHeight * (row + 0.5);
    const overlaps = labelledYs.some((other) => Math.abs(other - y) < minLabelDistance);
    if (row < 0 || row >= rows || overlaps) return;
    labelledYs.push(y);
    context.fillText(text, leftMargin - 6, y);
  }
  context.textAlign = "right";
  context.textBaseline = "middle";
  context.font = font(11, 700);
  context.fillStyle = colour("bad");
  for (const rank of culprits) {
    label(Math.floor((rank - map.first_rank) / map.ranks_per_row), `${rank} ►`);
  }

  context.font = font(11);
  context.fillStyle = colour("quiet");
  // The stride is the smallest power of two that puts labels at least 20 pixels apart.
  const stride = 2 ** Math.ceil(Math.log2(Math.max(20 / rowHeight, 1)));
  for (let row = 0; row < rows; row += stride) {
    const rank = ranksOf(map, row).first;
    label(row, row === 0 ? `rank ${rank}` : String(rank));
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {StepMap} map
 * @param {Grid} grid
 */
function paintStepAxis(context, map, { rows, columns, rowHeight, leftOf }) {
  const labelWidth = 40;
  const right = leftOf(columns);
  const y = topMargin + rows * rowHeight + 12;
  context.textAlign = "left";
  // The stride is the smallest multiple of ten that puts labels at least 90 pixels apart.
  const stride = 10 * Math.ceil((9 * columns) / (right - leftMargin));
  for (let column = 0; column < columns && leftOf(column) + labelWidth < right; column += stride) {
    const step = stepsOf(map, column).first;
    context.fillText(column === 0 ? `step ${step}` : String(step), leftOf(column), y);
  }
}
