// The chart of an SQL result: lines if a column is a time, and otherwise columns.

import { kind } from "../lib/colours.js";
import { html } from "../lib/html.js";
import { Chart } from "./chart.js";

const maxColumns = 200;
const maxLines = 8;

/** @param {string} type */
export const isNumber = (type) => /^(U?[A-Z]*INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\))$/.test(type);
/** @param {string} type */
const isTime = (type) => /^(TIMESTAMP[A-Z_ ]*|DATE)$/.test(type);
/** @param {string} type */
const isLabel = (type) => /^(VARCHAR|UUID|BOOLEAN|ENUM.*)$/.test(type);

/** @param {unknown} value */
const number = (value) => (value !== null && Number.isFinite(Number(value)) ? Number(value) : null);

/** @param {string} text */
const remark = (text) => html`<p class="quiet">${text}</p>`;

/** @param {{result: Result}} props */
export function ResultChart({ result }) {
  const { columns, types, rows } = result;
  const places = [...types.keys()];
  const time = types.findIndex(isTime);
  const labels = places.filter((i) => isLabel(types[i]));
  const figures = places.filter((i) => isNumber(types[i]));
  if (rows.length < 2) return null;
  if (time >= 0) return figures.length > 0 && html`<${Lines} result=${result} time=${time} labels=${labels} figures=${figures} />`;

  const across = labels.length > 0 ? labels : [0];
  const figure = figures.find((i) => !across.includes(i));
  if (figure === undefined) return null;
  const shown = rows.slice(0, maxColumns);
  const series = [{ name: columns[figure], tone: kind(0), values: shown.map((row) => number(row[figure])) }];
  return html`<${Chart} label="Chart of the result" names=${shown.map((row) => nameOf(row, across))} series=${series} />`;
}

/** @param {unknown[]} row @param {number[]} labels */
const nameOf = (row, labels) => labels.map((i) => String(row[i])).join(" ");

/** There is a line for each set of labels or, with none, for each figure. @param {{result: Result, time: number, labels: number[], figures: number[]}} props */
function Lines({ result: { columns, rows }, time, labels, figures }) {
  /** @param {unknown[]} row */
  const secondOf = (row) => Date.parse(String(row[time])) / 1000;
  const groups = [...Map.groupBy(rows, (row) => JSON.stringify(labels.map((i) => row[i]))).values()];
  if (groups.some((group) => new Set(group.map((row) => row[time])).size < group.length)) {
    return remark(
      "There is no chart, because several rows have the same time and labels. Select what tells them apart as text, or group them.",
    );
  }
  const lines =
    labels.length === 0
      ? figures.map((figure) => ({ name: columns[figure], rows, figure }))
      : groups.map((group) => ({ name: nameOf(group[0], labels), rows: group, figure: figures[0] }));
  const shown = lines.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true })).slice(0, maxLines);
  const times = [...new Set(shown.flatMap((line) => line.rows.map(secondOf)))].filter(Number.isFinite).sort((a, b) => a - b);
  const series = shown.map(({ name, rows, figure }, n) => {
    const values = new Map(rows.map((row) => [secondOf(row), number(row[figure])]));
    return { name, tone: kind(n), values: times.map((second) => values.get(second)) };
  });
  return html`<${Chart} label="Chart of the result" times=${times} series=${series} />
    ${labels.length > 0 && figures.length > 1 && remark(`The chart is of ${columns[figures[0]]}.`)}
    ${lines.length > maxLines && remark(`The chart has the first ${maxLines} of ${lines.length} lines.`)}`;
}
