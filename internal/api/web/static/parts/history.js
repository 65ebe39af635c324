// The readings of a node's GPUs over time.

import { kind } from "../lib/colours.js";
import { html } from "../lib/html.js";
import { gibibyte } from "../lib/spell.js";
import { Legend } from "./bars.js";
import { Chart } from "./chart.js";
import { Empty } from "./layout.js";

export const allReadings = [
  { reading: "utilization_percent", label: "Busy, %", unit: "%", top: 100 },
  { reading: "memory_used_bytes", label: "Memory, GiB", unit: " GiB", divisor: gibibyte },
  { reading: "temperature_celsius", label: "Temperature, °C", unit: " °C" },
  { reading: "power_watts", label: "Power, W", unit: " W" },
];

/** @param {string} uuid @param {LiveGPU[]} gpus those that the node has now */
export function gpuName(uuid, gpus) {
  const index = gpus.find((gpu) => gpu.uuid === uuid)?.index ?? null;
  return index === null ? uuid.slice(0, 12) : `GPU ${index}`;
}

/** @param {{history: NodeHistory, gpus: LiveGPU[], chosen?: LiveGPU, charts?: typeof allReadings}} props */
export function HistoryCharts({ history, gpus, chosen, charts = allReadings }) {
  const lines = history.gpus
    .map(({ uuid, readings }, n) => {
      const place = gpus.findIndex((gpu) => gpu.uuid === uuid);
      const order = place < 0 ? gpus.length + n : place;
      return { readings, order, name: gpuName(uuid, gpus), tone: kind(order), faint: !!chosen && chosen.uuid !== uuid };
    })
    .sort((a, b) => a.order - b.order);
  return html`<div class="columns">${charts.map(({ reading, label, unit, top, divisor = 1 }) => {
    const known = lines.map(({ readings }) =>
      (readings[reading] ?? []).flatMap((value, i) => (value === null ? [] : [[history.times[i], value / divisor]])),
    );
    const points = known.map((list) => withGaps(list, history.period_seconds));
    const times = [...new Set(points.flatMap((own) => [...own.keys()]))].sort((a, b) => a - b);
    const series = lines.map(({ readings, ...line }, n) => ({ ...line, values: times.map((time) => points[n].get(time)) }));
    const chart = html`<${Chart} bare label=${label} times=${times} window=${[history.from_seconds, history.to_seconds]}
      series=${series} unit=${unit} top=${top} height=${160} />`;
    const reported = lines.some((line) => line.readings[reading]);
    return html`<div class="rows tight"><h3>${label}</h3>${reported ? chart : html`<${Empty} title="Not reported" />`}</div>`;
  })}</div><${Legend} parts=${lines} />`;
}

/** No reading speaks for longer. */
const reachSeconds = 900;

/** Adds a null wherever readings stopped for a while, which breaks the line. @param {number[][]} points of time and value @param {number} period */
function withGaps(points, period) {
  const steps = points.slice(1).map(([time], i) => time - points[i][0]);
  /** @type {Map<number, number | null>} */
  const values = new Map();
  for (const [i, [time, value]] of points.entries()) {
    // Sources differ in pace, so a pause is judged by the steps around it.
    const near = [...steps.slice(Math.max(i - 4, 0), i), ...steps.slice(i + 1, i + 5)];
    values.set(time, value);
    if (steps[i] > Math.min(3 * Math.max(period, ...near), period + reachSeconds)) values.set(time + period, null);
  }
  return values;
}
