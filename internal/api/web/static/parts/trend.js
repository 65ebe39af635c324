import { useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { during, selection, to } from "../lib/route.js";
import { grouped, hours, title } from "../lib/spell.js";
import { Chart } from "./chart.js";
import { Card, when } from "./layout.js";
import { ways } from "./split.js";

const day = 86_400_000;
const [maxDays, maxColumns] = [100, 600];

/** The cost of a statement's days, or of its months if they are many. @param {{statement: Statement}} props */
export function Trend({ statement: { from, to: end, currency, total } }) {
  const by = Date.parse(end ?? "") - Date.parse(from ?? "") > maxDays * day ? "month" : "day";
  /** @type {Answer<Statement>} */
  const answer = useAnswer("statement", { ...selection(), spread: "", by, limit: maxColumns });
  // Money alone would hide the time that has no price.
  const priced = total.cost !== null && total.unpriced_gpu_seconds === "0";
  /** @param {Statement} trend */
  function draw(trend) {
    const lines = new Map(trend.lines.map((line) => [line.key[by] ?? "", line]));
    const names = calendar([...lines.keys()].sort(), by);
    /** @param {Line | undefined} line @param {(typeof ways)[number]} way */
    const exact = (line, way) => (priced ? line?.split_cost?.[way] : line?.split[way]) ?? "0";
    const series = ways.map((way) => ({
      name: title(way),
      tone: way,
      values: names.map((name) => Number(exact(lines.get(name), way)) / (priced ? 1 : 3600)),
      texts: names.map((name) => (priced ? grouped : hours)(exact(lines.get(name), way))),
    }));
    /** @param {number} i */
    const address = (i) =>
      to("jobs", { ...selection(), ...during(by === "month" ? { month: names[i] } : { from: names[i], to: next(names[i], by) }) });
    return html`<${Chart} label="Trend by ${by}" names=${names.map((name) => name.slice(by === "day" ? 5 : 0))} address=${address}
      series=${series.filter(({ values }) => values.some(Boolean))} unit=${priced ? ` ${currency}` : " GPU-hours"} />`;
  }
  return html`<${Card} title="Each ${by}" note="${priced ? currency : "GPU-hours"}, by what the held GPUs did. Choose a ${by} for its jobs.">${when(answer, draw)}<//>`;
}

/** @param {string} name YYYY-MM or YYYY-MM-DD @param {"day" | "month"} unit */
function next(name, unit) {
  const date = new Date(name);
  return new Date(unit === "day" ? date.getTime() + day : date.setUTCMonth(date.getUTCMonth() + 1)).toJSON().slice(0, name.length);
}

/** Fills in the days or months in which nothing was held. @param {string[]} given in order @param {"day" | "month"} unit */
function calendar(given, unit) {
  const names = given.slice(0, 1);
  while (names.length > 0 && names.length < maxColumns && names[names.length - 1] < given[given.length - 1])
    names.push(next(names[names.length - 1], unit));
  return names;
}
