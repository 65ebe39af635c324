import { useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { selection, to, toJobs } from "../lib/route.js";
import { seesAll } from "../lib/session.js";
import { clock, count, grouped, hours, isLess, money, rounded, windowOf } from "../lib/spell.js";
import { Card, Empty, Heading, link, when } from "../parts/layout.js";
import { table } from "../parts/table.js";

export function Prices() {
  /** @type {Answer<Statement>} */
  const answer = useAnswer("statement", { ...selection(), limit: 1 });
  /** @type {Answer<{yaml: string | null}>} */
  const book = useAnswer(seesAll() ? "prices" : null);
  const statement = answer.data;
  return html`<${Heading} question="What does a GPU-hour cost?" answer=${statement && summary(statement)} note=${statement && windowOf(statement)} />
    ${when(answer, (data) => html`<${Rates} statement=${data} /><${Unpriced} gaps=${data.unpriced} />`)}
    ${seesAll() && html`<${Card} title="The price book in force" note="To change it, drop another on any page. Closed periods keep theirs.">${when(book, text)}<//>`}`;
}

/** @param {Statement} statement */
function summary({ rates, total, currency }) {
  if (total.jobs === 0) return "No job held a GPU, so no price applied.";
  const prices = rates.flatMap((rate) => (rate.per === "gpu" ? rate.per_hour : [])).sort((a, b) => (isLess(a, b) ? -1 : 1));
  const [least, most] = [prices.at(0), prices.at(-1)];
  const range = least && `${least === most ? "" : `From ${money(least)} to `}${money(most, currency)}.`;
  const gap =
    total.unpriced_gpu_seconds === "0" ? "All held time has a price." : `${hours(total.unpriced_gpu_seconds)} GPU-hours have no price.`;
  return `${range ?? `${count(rates.length, "price")} applied.`} ${gap}`;
}

/** @param {{yaml: string | null}} book */
function text({ yaml }) {
  return yaml === null
    ? html`<${Empty} title="There is none">Drop one on ${link(to("setup"), "Set-up")}, or start gputally serve with --rate 2.50.<//>`
    : html`<pre>${yaml}</pre>`;
}

/** @param {{statement: Statement}} props */
function Rates({ statement: { rates, currency } }) {
  /** A pattern is no filter. @param {Rate} rate */
  const jobsOf = ({ model, pool, qos }) =>
    toJobs(
      Object.fromEntries(
        Object.entries({ model, pool, qos }).flatMap(([key, value]) => (value && !value.includes("*") ? [[key, value]] : [])),
      ),
    );
  return (
    rates.length > 0 &&
    html`<${Card} title="Prices that applied">${table("Prices that applied", rates, [
      ["Model", (rate) => [rate.model, rate.slice].filter(Boolean).join(" ") || "any"],
      ["Pool", (rate) => rate.pool ?? "any"],
      ["QoS", (rate) => rate.qos ?? "any"],
      ["From", (rate) => (rate.from ? clock(rate.from) : "always")],
      [`${currency} an hour`, (rate) => grouped(rate.per_hour) + (rate.per === "gpu" ? "" : ` a ${rate.per}`), "figure"],
      ["GPU-hours", (rate) => link(jobsOf(rate), hours(rate.gpu_seconds)), "figure"],
      [`Charged ${currency}`, (rate) => link(jobsOf(rate), rounded(rate.cost_precise, 2)), "figure"],
    ])}<//>`
  );
}

/** @param {{gaps: Gap[]}} props */
function Unpriced({ gaps }) {
  return (
    gaps.length > 0 &&
    html`<${Card} title="Held time with no price" note="It is counted beside the total, never as free.">${table(
      "Held time with no price",
      gaps,
      [
        ["Model", (gap) => gap.model],
        ["Pool", (gap) => gap.pool ?? "–"],
        ["QoS", (gap) => gap.qos ?? "–"],
        ["Why", (gap) => gap.reason ?? "No entry of the price book covers it.", "prose"],
        ["GPU-hours", ({ model, pool, qos, gpu_seconds: held }) => link(toJobs({ model, pool, qos }), hours(held)), "figure"],
      ],
    )}<//>`
  );
}
