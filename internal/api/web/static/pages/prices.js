import { useAnswer } from "../lib/answer.js";
import { clock, count, gpuHours, grouped, hours, instant, isLess, money, rounded, windowOf } from "../lib/format.js";
import { html } from "../lib/html.js";
import { selection, toJobs } from "../lib/route.js";
import { mayWrite, seesAllAccounts } from "../lib/session.js";
import { badge, Card, Empty, Heading, link, showAnswer } from "../parts/layout.js";
import { PriceEditor } from "../parts/price-editor.js";
import { propose } from "../parts/price-proposal.js";
import { Pager, pageParams, table } from "../parts/table.js";

const versionsPerPage = 10;

export function Prices() {
  /** @type {Answer<Statement>} */
  const answer = useAnswer("statement", { ...selection(), limit: 1 });
  /** @type {Answer<wire_PriceBookText>} */
  const { data: book } = useAnswer(mayWrite() ? "prices" : null);
  const statement = answer.data;
  return html`
    <${Heading} question="What does a GPU-hour cost?" answer=${statement && summary(statement)}
      note=${statement && windowOf(statement)} />
    ${book && html`<${PriceEditor} book=${book} />`}
    ${showAnswer(answer, (data) => html`<${Rates} statement=${data} /><${Unpriced} gaps=${data.unpriced} />`)}
    ${seesAllAccounts() && html`<${Versions} />`}`;
}

/** @param {Statement} statement */
function summary({ rates, total, currency }) {
  if (total.jobs === 0) return "No job held a GPU, so no price applied.";
  const unpriced = total.unpriced_gpu_seconds;
  const coverage = unpriced === "0" ? "All held time has a price." : `${gpuHours(unpriced)} have no price.`;
  return `${priceRange(rates, currency)} ${coverage}`;
}

/**
 * @param {Rate[]} rates
 * @param {string | null} currency
 */
function priceRange(rates, currency) {
  const prices = rates.filter((rate) => rate.per === "gpu").map((rate) => rate.per_hour);
  if (prices.length === 0) return `${count(rates.length, "price")} applied.`;
  prices.sort((a, b) => (isLess(a, b) ? -1 : 1));
  const lowest = prices.at(0);
  const highest = prices.at(-1);
  if (lowest === highest) return `${money(highest, currency)}.`;
  return `From ${money(lowest)} to ${money(highest, currency)}.`;
}

function Versions() {
  /** @type {Answer<wire_PriceVersions>} */
  const answer = useAnswer("prices/versions", pageParams(versionsPerPage, "versions"));
  /** @param {wire_PriceVersions} list */
  function draw({ versions, version_count: total }) {
    if (total === 0) {
      return html`<${Empty} title="There is none">An admin can write one here, or drop one on any page.<//>`;
    }
    // Versions are numbered from 1, so the one in force has the number of the total.
    const items = versions.map(
      (version) =>
        html`<${Version} key=${version.version} version=${version} isInForce=${version.version === total} />`,
    );
    return html`${items}<${Pager} count=${total} limit=${versionsPerPage} name="versions" />`;
  }
  return html`<${Card} title="The price book and its versions"
    note="Closed months keep the one that they were closed with.">
    ${showAnswer(answer, draw)}
  <//>`;
}

/** @param {{version: wire_PriceVersion, isInForce: boolean}} props */
function Version({ version: { version, by, at, from, text }, isInForce }) {
  const origin = [at && instant(at), by && `by ${by}`, from && `from ${from}`].filter(Boolean).join(", ");
  function restore() {
    propose({ name: `version ${version}`, yaml: text });
    scrollTo(0, 0);
  }
  const restoreButton = html`<div><button type="button" onClick=${restore}>Preview going back to it</button></div>`;
  return html`<details open=${isInForce}>
    <summary>
      <b>Version ${version}</b> ${isInForce && badge("in force", "good")} <span class="quiet">${origin}</span>
    </summary>
    <div class="rows tight">
      <pre>${text}</pre>
      ${!isInForce && mayWrite() && restoreButton}
    </div>
  </details>`;
}

/**
 * Returns the address of the jobs that a rate applies to. Filters cannot express patterns, so those are left out.
 * @param {Rate} rate
 */
function jobsAddress({ model, pool, qos }) {
  /** @type {Record<string, string>} */
  const key = {};
  for (const [name, value] of Object.entries({ model, pool, qos })) {
    if (value && !value.includes("*")) key[name] = value;
  }
  return toJobs(key);
}

/** @param {{statement: Statement}} props */
function Rates({ statement: { rates, currency } }) {
  if (rates.length === 0) return null;
  /** @param {Rate} rate */
  const priceCell = ({ per_hour: price, per }) => (per === "gpu" ? grouped(price) : `${grouped(price)} a ${per}`);
  return html`<${Card} title="Prices that applied">
    ${table("Prices that applied", rates, [
      ["Model", (rate) => [rate.model, rate.slice].filter(Boolean).join(" ") || "any"],
      ["Pool", (rate) => rate.pool ?? "any"],
      ["QoS", (rate) => rate.qos ?? "any"],
      ["From", (rate) => (rate.from ? clock(rate.from) : "always")],
      [`${currency} an hour`, priceCell, "figure"],
      ["GPU-hours", (rate) => link(jobsAddress(rate), hours(rate.gpu_seconds)), "figure"],
      [`Charged ${currency}`, (rate) => link(jobsAddress(rate), rounded(rate.cost_precise, 2)), "figure"],
    ])}
  <//>`;
}

/** @param {{gaps: Gap[]}} props */
function Unpriced({ gaps }) {
  if (gaps.length === 0) return null;
  /** @param {Gap} gap */
  const hoursCell = ({ model, pool, qos, gpu_seconds: seconds }) => link(toJobs({ model, pool, qos }), hours(seconds));
  return html`<${Card} title="Held time with no price" note="It is counted beside the total, never as free.">
    ${table("Held time with no price", gaps, [
      ["Model", (gap) => gap.model],
      ["Pool", (gap) => gap.pool ?? "–"],
      ["QoS", (gap) => gap.qos ?? "–"],
      ["Why", (gap) => gap.reason ?? "No entry of the price book covers it.", "prose"],
      ["GPU-hours", hoursCell, "figure"],
    ])}
  <//>`;
}
