// What the canvases share: their width, and a tip beside the pointer.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { html } from "../lib/html.js";

/** @returns {[{current: HTMLDivElement | null}, number]} a ref for an element, and that element's width */
export function useWidth() {
  const box = useRef(/** @type {HTMLDivElement | null} */ (null));
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const element = /** @type {HTMLDivElement} */ (box.current);
    // Redrawing changes the height. It waits for the next frame, or the browser would report a resize loop.
    const observer = new ResizeObserver(() => requestAnimationFrame(() => setWidth(element.clientWidth)));
    observer.observe(element);
    setWidth(element.clientWidth);
    return () => observer.disconnect();
  }, []);
  return [box, width];
}

/**
 * Shows a tooltip on the side of x that has more room. The outer element is always there, because screen readers
 * announce only changes within an existing live region.
 * @param {{x: number, y: number, width: number, children: Children}} props
 */
export function Tip({ x, y, width, children }) {
  const side = x > width / 2 ? { right: `${width - x + 14}px` } : { left: `${x + 14}px` };
  const style = { ...side, top: `${y}px` };
  return html`<div role="status">${children && html`<div class="tip" style=${style}>${children}</div>`}</div>`;
}

/**
 * @param {number} pixels
 * @param {number} [weight]
 */
export const font = (pixels, weight = 400) => `${weight} ${pixels}px ${getComputedStyle(document.body).fontFamily}`;
