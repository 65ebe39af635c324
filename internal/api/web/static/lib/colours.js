// Colours for canvases, which cannot read a style sheet. Those that stand for kinds are
// Okabe and Ito's, and the scales change steadily in lightness, so neither needs full colour vision.

import { update } from "./session.js";

const themeKey = "gputally-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/** @type {Map<string, string>} */
const resolved = new Map();

export const theme = () => localStorage.getItem(themeKey) ?? (prefersDark.matches ? "dark" : "light");

export function applyTheme() {
  document.documentElement.style.colorScheme = theme();
  resolved.clear();
  update();
}
prefersDark.addEventListener("change", applyTheme);

export function switchTheme() {
  localStorage.setItem(themeKey, theme() === "dark" ? "light" : "dark");
  applyTheme();
}

/** @param {string} name of a custom property, without its dashes */
export function colour(name) {
  if (!resolved.has(name)) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    resolved.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return resolved.get(name) ?? "";
}

/** The name of the colour of the nth of some things that have no order. @param {number} n */
export const kind = (n) => `kind-${n % 8}`;

/** @typedef {{fill: string | CanvasPattern, ink: string, framed?: boolean}} Paint a background, and text that can be read on it */

/** @param {number[]} rgb @returns {Paint} */
function paintOf([r, g, b]) {
  return { fill: `rgb(${r} ${g} ${b})`, ink: 0.3 * r + 0.59 * g + 0.11 * b > 135 ? "#10151c" : "#fff" };
}

/** @param {string} name */
const channels = (name) => (colour(name).match(/[\d.]+/g) ?? []).slice(0, 3).map(Number);

/** @param {string} name */
export const solid = (name) => paintOf(channels(name));

/** @param {"cool" | "warm"} name @returns {(part: number) => Paint} for parts from 0 to 1 */
export function scale(name) {
  const stops = [0, 1, 2].map((i) => channels(`${name}-${i}`));
  const steps = 40;
  const paints = Array.from({ length: steps + 1 }, (_, i) => {
    const from = Math.min(Math.floor((2 * i) / steps), 1);
    return paintOf(stops[from].map((value, c) => Math.round(value + (stops[from + 1][c] - value) * ((2 * i) / steps - from))));
  });
  return (part) => paints[Math.round(steps * Math.min(Math.max(part, 0), 1))];
}

/** Stripes stand for what is not known, so that it never looks like a zero. @param {CanvasRenderingContext2D} context @returns {Paint} */
export function stripes(context) {
  const tile = new OffscreenCanvas(6, 6);
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
  pen.fillStyle = colour("card");
  pen.fillRect(0, 0, 6, 6);
  pen.strokeStyle = colour("unknown");
  pen.lineWidth = 1.5;
  pen.stroke(new Path2D("M-1 7L7 -1M-1 1L1 -1M5 7L7 5"));
  return { fill: context.createPattern(tile, "repeat") ?? colour("unknown"), ink: colour("text") };
}
