import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { colour, stripes, theme } from "../lib/colours.js";
import { html } from "../lib/html.js";
import { go } from "../lib/route.js";
import { instant, shownZone } from "../lib/spell.js";
import { Legend, swatch } from "./bars.js";
import { font, Tip, useWidth } from "./surface.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} tone
 * @property {(number | null | undefined)[]} values a line breaks at null, and passes over undefined
 * @property {string[]} [texts] the exact values
 * @property {boolean} [sparse] a null does not apply, rather than being unknown
 * @property {boolean} [faint]
 * @property {boolean} [dashed]
 * @property {boolean} [filled]
 */

/**
 * @typedef {object} ChartProps
 * @property {string} label
 * @property {Series[]} series
 * @property {number[]} [times] Unix seconds, for lines
 * @property {string[]} [names] of stacked columns, in place of times
 * @property {boolean} [lines] draws lines over the names
 * @property {[number, number]} [window] the times at the two edges
 * @property {string} [unit]
 * @property {number} [top] the least that the scale reaches
 * @property {number} [height]
 * @property {boolean} [bare] leaves out the legend
 * @property {(index: number) => string} [address] where a click leads
 */

const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const long = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

/** @param {ChartProps} props */
export function Chart(props) {
  const { label, series, times, names, unit = "", height = 220, address } = props;
  const [box, width] = useWidth();
  const holder = useRef(/** @type {HTMLDivElement | null} */ (null));
  const plot = useRef(/** @type {uPlot | null} */ (null));
  const [index, setIndex] = useState(/** @type {number | null} */ (null));
  const xs = times ?? (names ?? []).map((_, i) => i);
  useLayoutEffect(() => {
    if (width === 0 || !holder.current) return;
    const options = {
      ...optionsOf(props),
      width,
      height,
      hooks: { setCursor: [(/** @type {uPlot} */ u) => setIndex(u.cursor.idx ?? null)] },
    };
    const drawn = new uPlot(options, [xs, ...(names && !props.lines ? stacked(series) : series.map((s) => s.values))], holder.current);
    plot.current = drawn;
    return () => drawn.destroy();
  }, [width, theme(), shownZone(), JSON.stringify([xs, names, series, props.window])]);

  const open = () => index !== null && address && go(address(index));
  /** @param {KeyboardEvent} event */
  function press(event) {
    const next = { ArrowLeft: (index ?? xs.length) - 1, ArrowRight: (index ?? -1) + 1 }[event.key];
    if (event.key === "Enter") open();
    if (next !== undefined && next in xs) plot.current?.setCursor({ left: plot.current.valToPos(xs[next], "x"), top: 1 });
  }
  const tip =
    index !== null &&
    index in xs &&
    html`<b>${names?.[index] ?? instant(1000 * xs[index])}</b>${series.slice(0, 16).map(({ name, tone, values, texts, sparse }) => {
      const value = values[index];
      if (value === undefined || (value === null && sparse)) return null;
      return html`<p>${swatch(tone)}${name}<span>${value === null ? "unknown" : (texts?.[index] ?? long.format(value)) + unit}</span></p>`;
    })}`;
  return html`<div class="surface" ref=${box}>
      <div ref=${holder} class=${address && "leads"} style=${{ height: `${height}px` }} tabindex="0" role="application"
        aria-label="${label}. The arrow keys read its values." onKeyDown=${press} onClick=${open} onBlur=${() => setIndex(null)}></div>
      <${Tip} x=${axisWidth + (plot.current?.cursor.left ?? 0)} y=${8} width=${width}>${tip}<//>
    </div>
    ${!props.bare && html`<${Legend} parts=${series} />`}`;
}

const axisWidth = 46;

/** Running totals, the tallest first, so that each is drawn over the one before. @param {Series[]} series */
function stacked(series) {
  const totals = series[0]?.values.map(() => 0) ?? [];
  return series.map(({ values }) => values.map((value, i) => (totals[i] += value ?? 0))).reverse();
}

/** @param {ChartProps} props @returns {Omit<uPlot.Options, "width" | "height">} */
function optionsOf({ series, names, lines, window, top = 0 }) {
  const axis = { stroke: colour("quiet"), font: font(11), ticks: { show: false }, grid: { stroke: colour("rule"), width: 1 } };
  const longest = Math.min(Math.max(1, ...(names ?? []).map((name) => name.length)), 16);
  /** @type {uPlot.Axis} */
  const across = names
    ? {
        space: 7 * longest + 14,
        incrs: [1, 2, 3, 5, 7, 10, 20, 50, 100, 200, 500],
        values: (_, ticks) => ticks.map((i) => names[i]?.slice(0, 16) ?? ""),
      }
    : {
        space: 80,
        values: (_, ticks, _axis, _space, step) => timeLabels(ticks, step),
      };
  const range = names ? [-0.5, names.length - 0.5] : window;
  return {
    legend: { show: false },
    padding: [8, 12, 0, 0],
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
    tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), shownZone()),
    scales: {
      x: { time: !names, ...(range && { range: /** @type {[number, number]} */ (range) }) },
      y: { range: (_, least, most) => [Math.min(least ?? 0, 0), top >= most ? top || 1 : 1.05 * most] },
    },
    axes: [
      { ...axis, ...across, size: names ? 28 : 42, grid: { show: false } },
      { ...axis, size: axisWidth, space: 36, values: (_, ticks) => ticks.map((value) => short.format(value)) },
    ],
    series: [{}, ...(names && !lines ? series.map(columnsOf).reverse() : series.map(lineOf))],
  };
}

/** The first tick of each day has its date on a second line, or of each year its year. @param {number[]} ticks @param {number} step in seconds */
function timeLabels(ticks, step) {
  const labels = ticks.map((tick) => {
    const [date, time] = instant(1000 * tick).split(" ");
    return step >= 86400 ? [date.slice(5), date.slice(0, 4)] : [time.slice(0, step >= 60 ? 5 : 8), date];
  });
  return labels.map(([near, far], i) => (far === labels[i - 1]?.[1] ? near : `${near}\n${far}`));
}

/** @param {Series} series @returns {uPlot.Series} */
function columnsOf({ tone, values }) {
  return {
    // Gaps of a pixel or so between many columns would shimmer.
    paths: uPlot.paths.bars?.({ size: [values.length > 60 ? 1 : 0.74, 56] }),
    width: 0,
    points: { show: false },
    fill: (u) => (tone === "unknown" ? stripes(u.ctx).fill : colour(tone)),
  };
}

/** @param {Series} series @returns {uPlot.Series} */
function lineOf({ tone, values, faint, dashed, filled }) {
  const stroke = colour(tone);
  // A value with no neighbour has no line to show it.
  const given = [...values.keys()].filter((i) => values[i] !== undefined);
  const lone = given.filter((i, n) => values[i] !== null && (values[given[n - 1]] ?? values[given[n + 1]] ?? null) === null);
  return {
    stroke,
    width: faint ? 1 : 1.6,
    alpha: faint ? 0.25 : 1,
    dash: dashed ? [5 * devicePixelRatio, 4 * devicePixelRatio] : undefined,
    fill: filled ? stroke.replace("rgb", "rgba").replace(")", ", 0.12)") : undefined,
    points: { show: false, filter: lone, size: 4, fill: stroke },
  };
}
