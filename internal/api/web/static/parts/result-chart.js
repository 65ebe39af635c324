// The chart of an SQL result: a line chart if the result has a time column, and a column chart otherwise.

import { categoryTone } from "../lib/colours.js";
import { html } from "../lib/html.js";
import { Chart } from "./chart.js";
import { remark } from "./layout.js";

const maxColumns = 200;
const maxLines = 8;

/** @param {string} type */
export const isNumberType = (type) => /^(U?[A-Z]*INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\))$/.test(type);
/** @param {string} type */
const isTimeType = (type) => /^(TIMESTAMP[A-Z_ ]*|DATE)$/.test(type);
/** @param {string} type */
const isLabelType = (type) => /^(VARCHAR|UUID|BOOLEAN|ENUM.*)$/.test(type);

/** @param {unknown} value */
const numberOrNull = (value) => (value !== null && Number.isFinite(Number(value)) ? Number(value) : null);

/**
 * @param {unknown[]} row
 * @param {number[]} labelColumns
 */
const nameOf = (row, labelColumns) => labelColumns.map((i) => String(row[i])).join(" ");

/**
 * The roles of a result's columns, as indexes.
 * @typedef {{time: number, labels: number[], figures: number[]}} Roles
 */

/** @param {{result: Result}} props */
export function ResultChart({ result }) {
  if (result.rows.length < 2) return null;
  const { types } = result;
  const indexes = [...types.keys()];
  const roles = {
    time: types.findIndex(isTimeType),
    labels: indexes.filter((i) => isLabelType(types[i])),
    figures: indexes.filter((i) => isNumberType(types[i])),
  };
  if (roles.figures.length === 0) return null;
  const View = roles.time >= 0 ? LineChart : ColumnChart;
  return html`<${View} result=${result} roles=${roles} />`;
}

/**
 * Draws the first figure of each row. With no labels, the result's first column names the rows.
 * @param {{result: Result, roles: Roles}} props
 */
function ColumnChart({ result: { columns, rows }, roles: { labels, figures } }) {
  const nameColumns = labels.length > 0 ? labels : [0];
  const figure = figures.find((i) => !nameColumns.includes(i));
  if (figure === undefined) return null;
  const shown = rows.slice(0, maxColumns);
  const names = shown.map((row) => nameOf(row, nameColumns));
  const values = shown.map((row) => numberOrNull(row[figure]));
  const series = [{ name: columns[figure], tone: categoryTone(0), values }];
  return html`<${Chart} label="Chart of the result" names=${names} series=${series} />`;
}

/**
 * Draws a line for each set of labels or, if there are no labels, for each figure.
 * @param {{result: Result, roles: Roles}} props
 */
function LineChart({ result: { columns, rows }, roles: { time, labels, figures } }) {
  /** @param {unknown[]} row */
  const secondOf = (row) => Date.parse(String(row[time])) / 1000;
  /** @param {unknown[][]} group */
  const repeatsTimes = (group) => new Set(group.map((row) => row[time])).size < group.length;

  const rowsByLabels = Map.groupBy(rows, (row) => JSON.stringify(labels.map((i) => row[i])));
  const groups = [...rowsByLabels.values()];
  if (groups.some(repeatsTimes)) {
    return remark(
      "There is no chart, because several rows have the same time and labels. " +
        "Select what tells them apart as text, or group them.",
    );
  }
  const lines =
    labels.length === 0
      ? figures.map((figure) => ({ name: columns[figure], rows, figure }))
      : groups.map((group) => ({ name: nameOf(group[0], labels), rows: group, figure: figures[0] }));
  lines.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const shown = lines.slice(0, maxLines);

  const allTimes = new Set(shown.flatMap((line) => line.rows.map(secondOf)));
  const times = [...allTimes].filter(Number.isFinite).sort((a, b) => a - b);
  const series = shown.map((line, i) => {
    const values = new Map(line.rows.map((row) => [secondOf(row), numberOrNull(row[line.figure])]));
    return { name: line.name, tone: categoryTone(i), values: times.map((second) => values.get(second)) };
  });
  return html`
    <${Chart} label="Chart of the result" times=${times} series=${series} />
    ${labels.length > 0 && figures.length > 1 && remark(`The chart is of ${columns[figures[0]]}.`)}
    ${lines.length > maxLines && remark(`The chart has the first ${maxLines} of ${lines.length} lines.`)}`;
}
