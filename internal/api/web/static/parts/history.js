// The readings of a node's GPUs over time.

import { categoryTone } from "../lib/colours.js";
import { gibibyte } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Legend } from "./bars.js";
import { Chart } from "./chart.js";
import { Empty } from "./layout.js";

export const allReadings = [
  { reading: "utilization_percent", label: "Busy, %", unit: "%", top: 100 },
  { reading: "memory_used_bytes", label: "Memory, GiB", unit: " GiB", divisor: gibibyte },
  { reading: "temperature_celsius", label: "Temperature, °C", unit: " °C" },
  { reading: "power_watts", label: "Power, W", unit: " W" },
];

/**
 * Names a GPU by its index or, if that is unknown, by the start of its UUID.
 * @param {string} uuid
 * @param {LiveGPU[]} gpus those that the node has now
 */
export function gpuName(uuid, gpus) {
  const index = gpus.find((gpu) => gpu.uuid === uuid)?.index ?? null;
  return index === null ? uuid.slice(0, 12) : `GPU ${index}`;
}

/** @typedef {{readings: NodeHistory["gpus"][0]["readings"], name: string, tone: string, faint: boolean}} GPULine */
/** @typedef {{time: number, value: number}} Point */

/**
 * Draws a chart for each kind of reading, with a line for each GPU. All lines but the chosen GPU's are faint.
 * @param {{history: NodeHistory, gpus: LiveGPU[], chosen?: LiveGPU, charts?: typeof allReadings}} props
 */
export function HistoryCharts({ history, gpus, chosen, charts = allReadings }) {
  const lines = history.gpus.map(({ uuid, readings }, i) => {
    // GPUs that have left the node come after those that it has now.
    const position = gpus.findIndex((gpu) => gpu.uuid === uuid);
    const order = position < 0 ? gpus.length + i : position;
    const faint = chosen !== undefined && chosen.uuid !== uuid;
    return { readings, order, name: gpuName(uuid, gpus), tone: categoryTone(order), faint };
  });
  lines.sort((a, b) => a.order - b.order);
  return html`
    <div class="columns">
      ${charts.map((chart) => html`<${ReadingChart} history=${history} lines=${lines} chart=${chart} />`)}
    </div>
    <${Legend} parts=${lines} />`;
}

/** @param {{history: NodeHistory, lines: GPULine[], chart: (typeof allReadings)[0]}} props */
function ReadingChart({ history, lines, chart: { reading, label, unit, top, divisor = 1 } }) {
  const valuesByLine = lines.map(({ readings }) => {
    const values = readings[reading] ?? [];
    const points = values.flatMap((value, i) =>
      value === null ? [] : { time: history.times[i], value: value / divisor },
    );
    return withGaps(points, history.period_seconds);
  });
  const allTimes = new Set(valuesByLine.flatMap((values) => [...values.keys()]));
  const times = [...allTimes].sort((a, b) => a - b);
  const series = lines.map(({ name, tone, faint }, i) => {
    const values = times.map((time) => valuesByLine[i].get(time));
    return { name, tone, faint, values };
  });
  const chart = html`<${Chart} bare label=${label} times=${times} window=${[history.from_seconds, history.to_seconds]}
    series=${series} unit=${unit} top=${top} height=${160} />`;
  const isReported = lines.some((line) => line.readings[reading]);
  return html`<div class="rows tight">
    <h3>${label}</h3>
    ${isReported ? chart : html`<${Empty} title="Not reported" />`}
  </div>`;
}

/** A reading is assumed to hold until the next one, but for no longer than this. */
const maxReadingAgeSeconds = 900;

/**
 * Returns the values by time, with a null wherever readings stopped for a while. The null breaks the line.
 * @param {Point[]} points
 * @param {number} period the seconds that each point is the mean of
 */
function withGaps(points, period) {
  const intervals = points.slice(1).map(({ time }, i) => time - points[i].time);
  /** @type {Map<number, number | null>} */
  const values = new Map();
  for (const [i, { time, value }] of points.entries()) {
    values.set(time, value);
    // Sources report at different rates, so an interval is compared with the four before it and the four after.
    const nearby = [...intervals.slice(Math.max(i - 4, 0), i), ...intervals.slice(i + 1, i + 5)];
    const longestNormal = Math.min(3 * Math.max(period, ...nearby), period + maxReadingAgeSeconds);
    if (intervals[i] > longestNormal) values.set(time + period, null);
  }
  return values;
}
