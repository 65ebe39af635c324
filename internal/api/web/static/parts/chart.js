import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { colour, stripes, theme } from "../lib/colours.js";
import { instant, shownZone } from "../lib/format.js";
import { html } from "../lib/html.js";
import { go } from "../lib/route.js";
import { Legend, swatch } from "./bars.js";
import { font, Tip, useWidth } from "./surface.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} tone
 * @property {(number | null | undefined)[]} values a line breaks at null, and passes over undefined
 * @property {string[]} [texts] the exact values
 * @property {boolean} [sparse] if set, null means "does not apply" instead of "unknown"
 * @property {boolean} [faint]
 * @property {boolean} [dashed]
 * @property {boolean} [filled]
 */

/**
 * @typedef {object} ChartProps
 * @property {string} label
 * @property {Series[]} series
 * @property {number[]} [times] Unix seconds, for lines
 * @property {string[]} [names] the names of stacked columns, given instead of times
 * @property {boolean} [lines] draws lines instead of columns, although names are given
 * @property {[number, number]} [window] the times at the two edges
 * @property {string} [unit]
 * @property {number} [top] the vertical axis reaches at least this value
 * @property {number} [height]
 * @property {boolean} [bare] leaves out the legend
 * @property {(index: number) => string} [address] where a click leads
 */

const axisFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const tipFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

const axisWidth = 46;
const maxSeriesInTip = 16;
const maxNameLength = 16;

/**
 * Draws lines over time, or stacked columns.
 * @param {ChartProps} props
 */
export function Chart(props) {
  const { label, series, times, names, unit = "", height = 220, address } = props;
  const [box, width] = useWidth();
  const container = useRef(/** @type {HTMLDivElement | null} */ (null));
  const plot = useRef(/** @type {uPlot | null} */ (null));
  const [index, setIndex] = useState(/** @type {number | null} */ (null));
  const xs = times ?? (names ?? []).map((_, i) => i);

  useLayoutEffect(() => {
    if (width === 0 || !container.current) return;
    /** @param {uPlot} chart */
    const followCursor = (chart) => setIndex(chart.cursor.idx ?? null);
    const options = { ...optionsOf(props), width, height, hooks: { setCursor: [followCursor] } };
    const ys = hasColumns(props) ? stacked(series) : series.map(({ values }) => values);
    const chart = new uPlot(options, [xs, ...ys], container.current);
    plot.current = chart;
    return () => chart.destroy();
  }, [width, theme(), shownZone(), JSON.stringify([xs, names, series, props.window])]);

  function open() {
    if (index !== null && address) go(address(index));
  }
  /** @param {number} next */
  function moveCursor(next) {
    if (next in xs) plot.current?.setCursor({ left: plot.current.valToPos(xs[next], "x"), top: 1 });
  }
  /** @param {KeyboardEvent} event */
  function onKeyDown({ key }) {
    if (key === "Enter") open();
    if (key === "ArrowLeft") moveCursor((index ?? xs.length) - 1);
    if (key === "ArrowRight") moveCursor((index ?? -1) + 1);
  }
  function tip() {
    if (index === null || !(index in xs)) return null;
    const heading = names?.[index] ?? instant(1000 * xs[index]);
    const lines = series.slice(0, maxSeriesInTip).map((one) => tipLine(one, index, unit));
    return html`<b>${heading}</b>${lines}`;
  }

  const tipX = axisWidth + (plot.current?.cursor.left ?? 0);
  return html`
    <div class="surface" ref=${box}>
      <div ref=${container} class=${address && "leads"} style=${{ height: `${height}px` }}
        tabindex="0" role="application" aria-label="${label}. The arrow keys read its values."
        onKeyDown=${onKeyDown} onClick=${open} onBlur=${() => setIndex(null)}></div>
      <${Tip} x=${tipX} y=${8} width=${width}>${tip()}<//>
    </div>
    ${!props.bare && html`<${Legend} parts=${series} />`}`;
}

/** @param {ChartProps} props */
const hasColumns = ({ names, lines }) => Boolean(names) && !lines;

/**
 * @param {Series} series
 * @param {number} index
 * @param {string} unit
 */
function tipLine({ name, tone, values, texts, sparse }, index, unit) {
  const value = values[index];
  if (value === undefined || (value === null && sparse)) return null;
  const text = value === null ? "unknown" : (texts?.[index] ?? tipFormat.format(value)) + unit;
  return html`<p>${swatch(tone)}${name}<span>${text}</span></p>`;
}

/**
 * Returns the running totals of the series, tallest first, so that each is drawn in front of the one before.
 * @param {Series[]} series
 */
function stacked(series) {
  /** @type {number[][]} */
  const layers = [];
  for (const { values } of series) {
    const below = layers.at(-1);
    layers.push(values.map((value, i) => (below?.[i] ?? 0) + (value ?? 0)));
  }
  return layers.reverse();
}

/**
 * @param {ChartProps} props
 * @returns {Omit<uPlot.Options, "width" | "height">}
 */
function optionsOf(props) {
  const { series, names, window, top = 0 } = props;
  const axisStyle = {
    stroke: colour("quiet"),
    font: font(11),
    ticks: { show: false },
    grid: { stroke: colour("rule"), width: 1 },
  };
  const xAxis = names ? nameAxis(names) : timeAxis;
  /** @type {[number, number] | undefined} */
  const xRange = names ? [-0.5, names.length - 0.5] : window;
  return {
    legend: { show: false },
    padding: [8, 12, 0, 0],
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
    tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), shownZone()),
    scales: {
      x: { time: !names, ...(xRange && { range: xRange }) },
      y: { range: (_, min, max) => yRange(min, max, top) },
    },
    axes: [
      { ...axisStyle, ...xAxis, grid: { show: false } },
      { ...axisStyle, size: axisWidth, space: 36, values: (_, ticks) => ticks.map((tick) => axisFormat.format(tick)) },
    ],
    series: [{}, ...(hasColumns(props) ? series.map(columnsOf).reverse() : series.map(lineOf))],
  };
}

/**
 * Returns a range that includes zero, and leaves some room above the data if that exceeds top.
 * @param {number | null} min
 * @param {number} max
 * @param {number} top
 * @returns {[number, number]}
 */
function yRange(min, max, top) {
  const bottom = Math.min(min ?? 0, 0);
  if (top >= max) return [bottom, top || 1];
  return [bottom, 1.05 * max];
}

/**
 * @param {string[]} names
 * @returns {uPlot.Axis}
 */
function nameAxis(names) {
  const longest = Math.min(Math.max(1, ...names.map((name) => name.length)), maxNameLength);
  return {
    size: 28,
    space: 7 * longest + 14,
    incrs: [1, 2, 3, 5, 7, 10, 20, 50, 100, 200, 500],
    values: (_, ticks) => ticks.map((i) => names[i]?.slice(0, maxNameLength) ?? ""),
  };
}

/** @type {uPlot.Axis} */
const timeAxis = {
  size: 42,
  space: 80,
  values: (_, ticks, _axis, _space, step) => timeLabels(ticks, step),
};

/**
 * Labels ticks with times, and adds the date below the first tick of each day. Ticks that are days apart are labelled
 * with dates, and the year is added below the first of each year.
 * @param {number[]} ticks
 * @param {number} step the seconds between ticks
 */
function timeLabels(ticks, step) {
  const labels = ticks.map((tick) => {
    const [date, time] = instant(1000 * tick).split(" ");
    if (step >= 86400) return { fine: date.slice(5), coarse: date.slice(0, 4) };
    return { fine: step >= 60 ? time.slice(0, 5) : time, coarse: date };
  });
  return labels.map(({ fine, coarse }, i) => (coarse === labels[i - 1]?.coarse ? fine : `${fine}\n${coarse}`));
}

/**
 * Returns the indexes of values that have no known neighbour. No line reaches them, so they are drawn as dots.
 * @param {Series["values"]} values
 */
function isolatedIndexes(values) {
  const given = [...values.keys()].filter((i) => values[i] !== undefined);
  /** @param {number} n */
  const isKnown = (n) => typeof values[given[n]] === "number";
  return given.filter((_, n) => isKnown(n) && !isKnown(n - 1) && !isKnown(n + 1));
}

/**
 * @param {Series} series
 * @returns {uPlot.Series}
 */
function columnsOf({ tone, values }) {
  return {
    // Gaps of a pixel or so between many columns would shimmer.
    paths: uPlot.paths.bars?.({ size: [values.length > 60 ? 1 : 0.74, 56] }),
    width: 0,
    points: { show: false },
    fill: (chart) => (tone === "unknown" ? stripes(chart.ctx).fill : colour(tone)),
  };
}

/**
 * @param {Series} series
 * @returns {uPlot.Series}
 */
function lineOf({ tone, values, faint, dashed, filled }) {
  const stroke = colour(tone);
  const translucent = stroke.replace("rgb", "rgba").replace(")", ", 0.12)");
  return {
    stroke,
    width: faint ? 1 : 1.6,
    alpha: faint ? 0.25 : 1,
    dash: dashed ? [5 * devicePixelRatio, 4 * devicePixelRatio] : undefined,
    fill: filled ? translucent : undefined,
    points: { show: false, filter: isolatedIndexes(values), size: 4, fill: stroke },
  };
}
