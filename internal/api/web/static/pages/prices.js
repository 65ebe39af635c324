import { useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { selection, toJobs } from "../lib/route.js";
import { mayWrite, seesAll } from "../lib/session.js";
import { clock, count, grouped, hours, instant, isLess, money, rounded, windowOf } from "../lib/spell.js";
import { badge, Card, Empty, Heading, link, when } from "../parts/layout.js";
import { PriceEditor, propose } from "../parts/price-editor.js";
import { Pager, page, table } from "../parts/table.js";

const versionsPerPage = 10;

export function Prices() {
  /** @type {Answer<Statement>} */
  const answer = useAnswer("statement", { ...selection(), limit: 1 });
  /** @type {Answer<server_PriceBookText>} */
  const { data: book } = useAnswer(mayWrite() ? "prices" : null);
  const statement = answer.data;
  return html`<${Heading} question="What does a GPU-hour cost?" answer=${statement && summary(statement)} note=${statement && windowOf(statement)} />
    ${book && html`<${PriceEditor} book=${book} />`}
    ${when(answer, (data) => html`<${Rates} statement=${data} /><${Unpriced} gaps=${data.unpriced} />`)}
    ${seesAll() && html`<${Versions} />`}`;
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

function Versions() {
  /** @type {Answer<server_PriceVersions>} */
  const answer = useAnswer("prices/versions", page(versionsPerPage, "versions"));
  /** @param {server_PriceVersions} list */
  function draw({ versions, version_count: latest }) {
    if (latest === 0) return html`<${Empty} title="There is none">An admin can write one here, or drop one on any page.<//>`;
    return html`${versions.map((version) => html`<${Version} key=${version.version} version=${version} isInForce=${version.version === latest} />`)}
      <${Pager} count=${latest} limit=${versionsPerPage} name="versions" />`;
  }
  return html`<${Card} title="The price book and its versions" note="Closed months keep the one that they were closed with.">${when(answer, draw)}<//>`;
}

/** @param {{version: server_PriceVersion, isInForce: boolean}} props */
function Version({ version: { version, by, at, from, text }, isInForce }) {
  const origin = [at && instant(at), by && `by ${by}`, from && `from ${from}`].filter(Boolean).join(", ");
  function restore() {
    propose({ name: `version ${version}`, yaml: text });
    scrollTo(0, 0);
  }
  return html`<details open=${isInForce}>
    <summary><b>Version ${version}</b> ${isInForce && badge("in force", "good")} <span class="quiet">${origin}</span></summary>
    <div class="rows tight">
      <pre>${text}</pre>
      ${!isInForce && mayWrite() && html`<div><button type="button" onClick=${restore}>Preview going back to it</button></div>`}
    </div>
  </details>`;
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
