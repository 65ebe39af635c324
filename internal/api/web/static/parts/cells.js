import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { theme } from "../lib/colours.js";
import { html } from "../lib/html.js";
import { clamp } from "../lib/numbers.js";
import { go } from "../lib/route.js";
import { Tip, useWidth } from "./surface.js";

/** @typedef {{x: number, y: number, width: number, height: number}} Box */

/**
 * @typedef {object} Picture
 * @property {number} height
 * @property {Box[]} cells in reading order
 * @property {(context: CanvasRenderingContext2D) => void} paint
 * @property {(cell: number) => Children} describe
 * @property {(cell: number) => string | null} address where a click leads
 */

const noCell = -1;

/**
 * Draws a heat map on one canvas, which stays quick with tens of thousands of cells.
 * The pointer and the arrow keys only move an outline above the canvas, so they cause no repainting.
 * @param {object} props
 * @param {string} props.label
 * @param {(width: number) => Picture} props.arrange lays the cells out
 * @param {unknown[]} props.inputs the cells are laid out again when one of these changes
 */
export function Cells({ label, arrange, inputs }) {
  const [box, width] = useWidth();
  const canvas = useRef(/** @type {HTMLCanvasElement | null} */ (null));
  const [chosen, choose] = useState(noCell);
  const picture = useMemo(() => (width > 0 ? arrange(width) : null), [width, theme(), ...inputs]);
  useLayoutEffect(() => {
    const context = canvas.current?.getContext("2d");
    if (!picture || !context) return;
    context.canvas.width = width * devicePixelRatio;
    context.canvas.height = picture.height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    picture.paint(context);
  }, [picture]);

  const cells = picture?.cells ?? [];
  /** @param {number} index */
  const addressOf = (index) => cells[index] && picture?.address(index);
  /** @param {number} index */
  function open(index) {
    const address = addressOf(index);
    if (address) go(address);
  }
  /** @param {MouseEvent} event */
  const onPointerMove = (event) => choose(cellUnder(cells, event));
  /** @param {MouseEvent} event */
  const onClick = (event) => open(cellUnder(cells, event));
  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    if (event.key === "Enter") open(chosen);
    const next = cellAfterKey(cells, chosen, event.key);
    if (next === null) return;
    event.preventDefault();
    choose(next);
  }
  const deselect = () => choose(noCell);

  const cell = cells[chosen];
  const style = { height: `${picture?.height ?? 0}px`, cursor: addressOf(chosen) ? "pointer" : "" };
  const tipX = cell ? cell.x + cell.width / 2 : 0;
  const tipY = cell ? cell.y + cell.height + 6 : 0;
  return html`<div class="surface" ref=${box}>
    <canvas ref=${canvas} tabindex="0" role="application" aria-label="${label}. The arrow keys move, and Enter opens."
      style=${style} onPointerMove=${onPointerMove} onClick=${onClick} onKeyDown=${onKeyDown}
      onPointerLeave=${deselect} onBlur=${deselect}></canvas>
    ${cell && outline(cell)}
    <${Tip} x=${tipX} y=${tipY} width=${width}>${cell && picture?.describe(chosen)}<//>
  </div>`;
}

/** @param {Box} cell */
function outline({ x, y, width, height }) {
  const style = { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` };
  return html`<div class="outline" style=${style}></div>`;
}

/**
 * Returns the index of the cell under the pointer, or noCell. A gap of one pixel counts as part of the cell.
 * @param {Box[]} cells
 * @param {MouseEvent} event
 */
function cellUnder(cells, { offsetX, offsetY }) {
  return cells.findIndex(
    ({ x, y, width, height }) => offsetX >= x && offsetX <= x + width + 1 && offsetY >= y && offsetY <= y + height + 1,
  );
}

/**
 * @param {Box[]} cells
 * @param {number} from
 * @param {string} key
 * @returns {number | null} the cell that the key moves to, or null if it is not a movement key
 */
function cellAfterKey(cells, from, key) {
  const last = cells.length - 1;
  switch (key) {
    case "ArrowLeft":
      return clamp(from - 1, 0, last);
    case "ArrowRight":
      return clamp(from + 1, 0, last);
    case "Home":
      return 0;
    case "End":
      return last;
    case "ArrowUp":
      return nearestInNextRow(cells, from, -1);
    case "ArrowDown":
      return nearestInNextRow(cells, from, 1);
    default:
      return null;
  }
}

/**
 * @param {Box[]} cells
 * @param {number} from
 * @param {1 | -1} direction 1 is down
 */
function nearestInNextRow(cells, from, direction) {
  const start = cells[from];
  if (!start) return 0;
  let nearest = from;
  let leastDistance = Number.POSITIVE_INFINITY;
  for (const [i, cell] of cells.entries()) {
    const vertical = direction * (cell.y - start.y);
    // The weight makes any cell of a nearer row win over all cells of a farther one.
    const distance = 10_000 * vertical + Math.abs(cell.x - start.x);
    if (vertical > 0 && distance < leastDistance) {
      nearest = i;
      leastDistance = distance;
    }
  }
  return nearest;
}
