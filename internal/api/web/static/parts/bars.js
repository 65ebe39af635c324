// Horizontal bars and their legends.

import { html } from "../lib/html.js";
import { addUp } from "../lib/numbers.js";
import { to } from "../lib/route.js";
import { link } from "./layout.js";

/**
 * A Part is one segment of a bar, or one entry of a legend.
 * @typedef {object} Part
 * @property {string} name
 * @property {string} tone the name of a colour
 * @property {number} size
 * @property {string} [text] the size as it is shown
 * @property {string} [href]
 * @property {boolean} [dashed]
 */

/** @param {string} tone */
export const backgroundOf = (tone) => ({ background: tone === "unknown" ? "var(--stripes)" : `var(--${tone})` });

/**
 * @param {number} part
 * @param {number} whole
 */
export const cssPercent = (part, whole) => `${whole > 0 ? (100 * part) / whole : 0}%`;

/** @param {string} tone */
export const swatch = (tone) => html`<span class="swatch" style=${backgroundOf(tone)}></span>`;

/** @param {string} tone */
const dashes = (tone) => html`<span class="dashes" style=${{ color: `var(--${tone})` }}></span>`;

/** @param {Part} part */
const describePart = (part) => `${part.name} ${part.text ?? ""}`.trim();

/**
 * Shows parts side by side in one bar.
 * @param {{parts: Part[], whole?: number, look?: string}} props
 */
export function Stack({ parts, whole = addUp(parts.map((part) => part.size)), look = "" }) {
  const shown = parts.filter((part) => part.size > 0);
  const label = shown.map(describePart).join(", ") || "none";
  const segments = shown.map((part) => {
    const style = { ...backgroundOf(part.tone), width: cssPercent(part.size, whole) };
    return html`<span title=${describePart(part)} style=${style}></span>`;
  });
  return html`<div class="stack ${look}" role="img" aria-label=${label}>${segments}</div>`;
}

/**
 * Shows one figure as a bar.
 * @param {number | null} size null if it is unknown
 * @param {number} whole
 * @param {string} name
 * @param {string} [tone]
 */
export function meter(size, whole, name, tone = "active") {
  const part = size === null ? { name: "Unknown", tone: "unknown", size: whole } : { name, tone, size };
  return html`<${Stack} look="track" whole=${whole} parts=${[part]} />`;
}

/** @param {{parts: Omit<Part, "size">[], children?: Children}} props */
export function Legend({ parts, children }) {
  return html`<ul class="legend">${parts.map(legendItem)}${children}</ul>`;
}

/** @param {Omit<Part, "size">} part */
function legendItem({ name, tone, text, href, dashed }) {
  const sample = dashed ? dashes(tone) : swatch(tone);
  const value = href ? link(href, text) : text;
  return html`<li>${sample}${name}${text && html` <b>${value}</b>`}</li>`;
}

/**
 * Shows a colour scale as an item of a Legend.
 * @param {{name: "cool" | "warm", from: string, to: string}} props
 */
export function Ramp({ name, from, to }) {
  const background = `linear-gradient(to right, var(--${name}-0), var(--${name}-1), var(--${name}-2))`;
  return html`<li>${from}<span class="ramp" style=${{ background }}></span>${to}</li>`;
}
