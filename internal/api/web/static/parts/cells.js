import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { theme } from "../lib/colours.js";
import { html } from "../lib/html.js";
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

/**
 * A heat map on one canvas, which stays quick with tens of thousands of cells. Pointing
 * and the arrow keys move only an outline above it.
 * @param {{label: string, arrange: (width: number) => Picture, inputs: unknown[]}} props
 */
export function Cells({ label, arrange, inputs }) {
  const [box, width] = useWidth();
  const canvas = useRef(/** @type {HTMLCanvasElement | null} */ (null));
  const [chosen, choose] = useState(-1);
  const picture = useMemo(() => (width > 0 ? arrange(width) : null), [width, theme(), ...inputs]);
  useLayoutEffect(() => {
    const context = canvas.current?.getContext("2d");
    if (!picture || !context) return;
    Object.assign(context.canvas, { width: width * devicePixelRatio, height: picture.height * devicePixelRatio });
    context.scale(devicePixelRatio, devicePixelRatio);
    picture.paint(context);
  }, [picture]);

  const cells = picture?.cells ?? [];
  /** @param {MouseEvent} event */
  const under = ({ offsetX: x, offsetY: y }) =>
    cells.findIndex((c) => x >= c.x && x <= c.x + c.width + 1 && y >= c.y && y <= c.y + c.height + 1);
  /** @param {number} cell */
  const open = (cell) => {
    const address = cells[cell] && picture?.address(cell);
    if (address) go(address);
  };
  /** @param {KeyboardEvent} event */
  function press(event) {
    const next = moved(cells, chosen, event.key);
    if (event.key === "Enter") open(chosen);
    if (next !== null) {
      event.preventDefault();
      choose(next);
    }
  }
  const cell = cells[chosen];
  return html`<div class="surface" ref=${box}>
    <canvas ref=${canvas} tabindex="0" role="application" aria-label="${label}. The arrow keys move, and Enter opens."
      style=${{ height: `${picture?.height ?? 0}px`, cursor: cell && picture?.address(chosen) ? "pointer" : "" }}
      onPointerMove=${(/** @type {PointerEvent} */ event) => choose(under(event))} onClick=${(/** @type {MouseEvent} */ event) => open(under(event))}
      onPointerLeave=${() => choose(-1)} onBlur=${() => choose(-1)} onKeyDown=${press}></canvas>
    ${cell && html`<div class="outline" style=${{ left: `${cell.x}px`, top: `${cell.y}px`, width: `${cell.width}px`, height: `${cell.height}px` }}></div>`}
    <${Tip} x=${cell ? cell.x + cell.width / 2 : 0} y=${cell ? cell.y + cell.height + 6 : 0} width=${width}>${cell && picture?.describe(chosen)}<//>
  </div>`;
}

/** @param {Box[]} cells @param {number} from @param {string} key @returns {number | null} null for a key that moves nothing */
function moved(cells, from, key) {
  const along = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: cells.length - 1 }[key];
  const down = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (along !== undefined) return Math.min(Math.max(along, 0), cells.length - 1);
  if (down === undefined) return null;
  if (!cells[from]) return 0;
  let [nearest, least] = [from, Number.POSITIVE_INFINITY];
  for (const [i, cell] of cells.entries()) {
    const rise = down * (cell.y - cells[from].y);
    const distance = 10_000 * rise + Math.abs(cell.x - cells[from].x);
    if (rise > 0 && distance < least) [nearest, least] = [i, distance];
  }
  return nearest;
}
