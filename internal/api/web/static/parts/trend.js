import { useAnswer } from "../lib/answer.js";
import { grouped, hours, title } from "../lib/format.js";
import { html } from "../lib/html.js";
import { dayMs } from "../lib/numbers.js";
import { during, selection, to } from "../lib/route.js";
import { Chart } from "./chart.js";
import { Card, showAnswer } from "./layout.js";
import { heldStates } from "./split.js";

/** @typedef {"day" | "month"} Period */

const maxDays = 100;
const maxColumns = 600;

/**
 * Charts a statement's cost by day, or by month if it has many days.
 * @param {{statement: Statement}} props
 */
export function Trend({ statement }) {
  const { total } = statement;
  const lengthMs = Date.parse(statement.to ?? "") - Date.parse(statement.from ?? "");
  const by = lengthMs > maxDays * dayMs ? "month" : "day";
  /** @type {Answer<Statement>} */
  const answer = useAnswer("statement", { ...selection(), spread: "", by, limit: maxColumns });
  // The chart is in GPU-hours unless all time has a price, because money would hide the unpriced time.
  const inMoney = total.cost !== null && total.unpriced_gpu_seconds === "0";
  const unit = inMoney ? statement.currency : "GPU-hours";

  /** @param {Statement} trend */
  function draw(trend) {
    const linesByDate = new Map(trend.lines.map((line) => [line.key[by] ?? "", line]));
    const dates = fillGaps([...linesByDate.keys()].sort(), by);
    const lines = dates.map((date) => linesByDate.get(date));
    const series = heldStates
      .map((state) => seriesOf(lines, state, inMoney))
      .filter(({ values }) => values.some(Boolean));
    const names = by === "day" ? dates.map((date) => date.slice(5)) : dates;
    /** @param {number} i */
    const address = (i) => jobsAddress(dates[i], by);
    return html`<${Chart} label="Trend by ${by}" names=${names} address=${address} series=${series} unit=" ${unit}" />`;
  }
  const note = `${unit}, by what the held GPUs did. Choose a ${by} for its jobs.`;
  return html`<${Card} title="Each ${by}" note=${note}>${showAnswer(answer, draw)}<//>`;
}

/**
 * @param {(Line | undefined)[]} lines
 * @param {(typeof heldStates)[number]} state
 * @param {boolean} inMoney
 * @returns {import("./chart.js").Series}
 */
function seriesOf(lines, state, inMoney) {
  const style = { name: title(state), tone: state };
  if (inMoney) {
    const costs = lines.map((line) => line?.split_cost?.[state] ?? "0");
    return { ...style, values: costs.map(Number), texts: costs.map(grouped) };
  }
  const seconds = lines.map((line) => line?.split[state] ?? "0");
  return { ...style, values: seconds.map((value) => Number(value) / 3600), texts: seconds.map(hours) };
}

/**
 * @param {string} date
 * @param {Period} period
 */
function jobsAddress(date, period) {
  const range = period === "month" ? { month: date } : { from: date, to: following(date, period) };
  return to("jobs", { ...selection(), ...during(range) });
}

/**
 * Returns the next day or month, in the same format.
 * @param {string} date YYYY-MM or YYYY-MM-DD
 * @param {Period} period
 */
function following(date, period) {
  const next = new Date(date);
  if (period === "day") next.setUTCDate(next.getUTCDate() + 1);
  else next.setUTCMonth(next.getUTCMonth() + 1);
  return next.toJSON().slice(0, date.length);
}

/**
 * Adds the days or months in which nothing was held.
 * @param {string[]} given in ascending order
 * @param {Period} period
 */
function fillGaps(given, period) {
  if (given.length === 0) return [];
  const last = given[given.length - 1];
  let date = given[0];
  const dates = [date];
  while (date < last && dates.length < maxColumns) {
    date = following(date, period);
    dates.push(date);
  }
  return dates;
}
