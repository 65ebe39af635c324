// Colours for canvases, which cannot read a style sheet. The colours of categories are
// Okabe and Ito's, and the scales change steadily in lightness, so neither needs full colour vision.

import { clamp } from "./numbers.js";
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

/**
 * Returns the value of a CSS custom property as "rgb(...)".
 * @param {string} name the property's name without its dashes
 */
export function colour(name) {
  if (!resolved.has(name)) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    resolved.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return resolved.get(name) ?? "";
}

/**
 * Returns the name of the colour for the nth of some categories, such as GPUs or accounts.
 * @param {number} n
 */
export const categoryTone = (n) => `kind-${n % 8}`;

/**
 * @typedef {object} Paint
 * @property {string | CanvasPattern} fill
 * @property {string} ink a colour for text that can be read on the fill
 * @property {boolean} [framed]
 */

/**
 * @param {number[]} rgb
 * @returns {Paint}
 */
function paintOf([red, green, blue]) {
  const brightness = 0.3 * red + 0.59 * green + 0.11 * blue;
  return { fill: `rgb(${red} ${green} ${blue})`, ink: brightness > 135 ? "#10151c" : "#fff" };
}

/**
 * Returns the red, green and blue of a named colour.
 * @param {string} name
 */
function channels(name) {
  const numbers = colour(name).match(/[\d.]+/g) ?? [];
  return numbers.slice(0, 3).map(Number);
}

/** @param {string} name */
export const solid = (name) => paintOf(channels(name));

const scaleSteps = 40;

/**
 * Returns a colour scale that runs through three stops.
 * @param {"cool" | "warm"} name
 * @returns {(fraction: number) => Paint} for fractions from 0 to 1
 */
export function scale(name) {
  const stops = [0, 1, 2].map((i) => channels(`${name}-${i}`));
  const paints = Array.from({ length: scaleSteps + 1 }, (_, step) => {
    const position = (2 * step) / scaleSteps;
    const stop = Math.min(Math.floor(position), 1);
    return paintOf(blend(stops[stop], stops[stop + 1], position - stop));
  });
  return (fraction) => paints[Math.round(scaleSteps * clamp(fraction, 0, 1))];
}

/**
 * @param {number[]} from
 * @param {number[]} to
 * @param {number} fraction
 */
const blend = (from, to, fraction) => from.map((value, i) => Math.round(value + (to[i] - value) * fraction));

/**
 * Returns the stripes that mark an unknown value, so that it never looks like a zero.
 * @param {CanvasRenderingContext2D} context
 * @returns {Paint}
 */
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
