import { html } from "../lib/html.js";

/** @typedef {{name: string, tone: string, size: number, text?: string, href?: string, dashed?: boolean}} Part its tone is the name of a colour */

/** @param {string} tone */
export const painted = (tone) => ({ background: tone === "unknown" ? "var(--stripes)" : `var(--${tone})` });

/** @param {number} part @param {number} whole */
export const share = (part, whole) => `${whole > 0 ? (100 * part) / whole : 0}%`;

/** @param {string} tone */
export const swatch = (tone) => html`<span class="swatch" style=${painted(tone)}></span>`;

/** @param {string} tone */
const dashes = (tone) => html`<span class="dashes" style=${{ color: `var(--${tone})` }}></span>`;

/** Parts side by side. @param {{parts: Part[], whole?: number, look?: string}} props */
export function Stack({ parts, whole = parts.reduce((total, part) => total + part.size, 0), look = "" }) {
  const shown = parts.filter((part) => part.size > 0);
  /** @param {Part} part */
  const words = (part) => `${part.name} ${part.text ?? ""}`.trim();
  return html`<div class="stack ${look}" role="img" aria-label=${shown.map(words).join(", ") || "none"}>
    ${shown.map((part) => html`<span title=${words(part)} style=${{ ...painted(part.tone), width: share(part.size, whole) }}></span>`)}
  </div>`;
}

/** One figure as a bar. @param {number | null} size @param {number} whole @param {string} name */
export const meter = (size, whole, name, tone = "active") =>
  html`<${Stack} look="track" whole=${whole} parts=${[size === null ? { name: "Unknown", tone: "unknown", size: whole } : { name, tone, size }]} />`;

/** @param {{parts: Omit<Part, "size">[], children?: Children}} props */
export function Legend({ parts, children }) {
  return html`<ul class="legend">
    ${parts.map(({ name, tone, text, href, dashed }) => html`<li>${dashed ? dashes(tone) : swatch(tone)}${name}${text && html` <b>${href ? html`<a href=${href}>${text}</a>` : text}</b>`}</li>`)}
    ${children}
  </ul>`;
}

/** The key to a scale of colours, as an item of a Legend. @param {{name: "cool" | "warm", from: string, to: string}} props */
export function Ramp({ name, from, to }) {
  const background = `linear-gradient(to right, var(--${name}-0), var(--${name}-1), var(--${name}-2))`;
  return html`<li>${from}<span class="ramp" style=${{ background }}></span>${to}</li>`;
}
