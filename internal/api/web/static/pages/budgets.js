import { useState } from "preact/hooks";
import { fresh, useAnswer } from "../lib/answer.js";
import { call, posting } from "../lib/api.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { during, param, to, windowKeys } from "../lib/route.js";
import { mayWrite } from "../lib/session.js";
import { clock, count, grouped, hours, listed, money, sum } from "../lib/spell.js";
import { Legend } from "../parts/bars.js";
import { Chart } from "../parts/chart.js";
import { badge, Card, Empty, Form, Heading, Stats, Warnings, when } from "../parts/layout.js";
import { Pager, page } from "../parts/table.js";

const limit = 12;
const longestMonth = 31;

/** @type {Record<string, Parameters<typeof badge>>} */
const states = {
  within: ["on track", "good"],
  at_risk: ["at risk", "warn"],
  exceeded: ["exceeded", "bad"],
  unpriced: ["unpriced"],
  no_account: ["no such account", "warn"],
  no_records: ["no records"],
};

const lines = [
  { name: "Spent", tone: "active" },
  { name: "Forecast", tone: "active", dashed: true },
  { name: "Budget", tone: "wasted", dashed: true },
];

export function Budgets() {
  /** @type {Answer<BudgetList>} */
  const answer = useAnswer("budgets", { month: param("month"), ...page(limit) });
  const list = answer.data;
  const monthly = !param("month") && windowKeys.some(param) ? " Budgets are monthly, so the time range does not apply." : "";
  const note = list && `${list.period}, as of ${clock(list.as_of)}, ${list.zone}.${monthly}`;
  /** @param {BudgetList} list */
  function draw(list) {
    if (list.budget_count > 0) return html`<${BurnUps} list=${list} /><${Warnings} warnings=${list.warnings} />`;
    return html`<${Empty} title="No account has a budget">An admin can give each a monthly amount.<//>`;
  }
  return html`<${Heading} question="Who will overrun a budget?" answer=${list && summary(list)} note=${note} />${when(answer, draw)}
    ${list && mayWrite() && html`<${BudgetForm} list=${list} />`}`;
}

/** @param {{list: BudgetList}} props */
function BudgetForm({ list: { period, currency } }) {
  const [done, setDone] = useState("");
  /** @type {Answer<Statement>} */
  const { data: everyone } = useAnswer("statement", { by: "account", limit: 1000 }, fresh.never);
  /** @param {Record<string, string>} fields */
  async function set({ account, amount, from, ends }) {
    setDone("");
    if (!amount && !ends) throw new Error("Give an amount.");
    await call("budgets", {}, posting({ account, from, amount: ends ? "" : amount }));
    setDone(`${account} has ${ends ? "no budget" : `${money(amount, currency)} a month`} from ${from} on.`);
    announce("resync");
  }
  return html`<${Card} title="Set a budget" note="It applies from a month on. Earlier months keep theirs.">
    <${Form} key=${period} send=${set}>
      <input name="account" aria-label="Account" placeholder="Account" list="accounts" size="16" required autocomplete="off" />
      <datalist id="accounts">${everyone?.lines.map(({ key }) => key.account && html`<option value=${key.account} />`)}</datalist>
      <input name="amount" aria-label="Amount a month" placeholder="${currency ?? "Amount"} a month" inputmode="decimal" size="12" autocomplete="off" />
      <label class="inline">From <input name="from" type="month" placeholder="YYYY-MM" defaultValue=${period} required /></label>
      <button class="primary">Set it</button>
      <button name="ends" value="true">End it</button>
      <span class="quiet" role="status">${done}</span>
    <//>
  <//>`;
}

/** @param {BudgetList} list */
function summary({ budgets }) {
  const [over, soon] = ["exceeded", "at_risk"].map((state) => budgets.filter((budget) => budget.state === state));
  const names = listed(over.map(({ account }) => account));
  const [first] = soon.toSorted((a, b) => Date.parse(a.runs_out ?? "") - Date.parse(b.runs_out ?? ""));
  const sentences = [
    over.length > 0 &&
      `${over.length > 3 ? count(over.length, "account") : names} ${over.length === 1 ? "is" : "are"} over budget already.`,
    first &&
      `At this rate, ${first.account} runs out on ${first.runs_out?.slice(0, 10)}${soon.length > 1 ? `, and ${soon.length - 1} more later` : ""}.`,
  ];
  return (
    sentences.filter(Boolean).join(" ") ||
    (budgets.some(({ state }) => state === "within") ? "Nobody, at this rate." : "There is nothing to go by.")
  );
}

/** @param {{list: BudgetList}} props */
function BurnUps({ list }) {
  const asked = { month: list.period, tz: list.zone, spread: String(list.spread), account: list.budgets.map(({ account }) => account) };
  /** @type {Answer<Statement>} */
  const daily = useAnswer("statement", { ...asked, by: "account,day", limit: limit * longestMonth });
  return html`<div class="toolbar apart">
      <${Legend} parts=${lines} /><span class="quiet">The forecast carries on the mean of the last seven days.</span>
    </div>
    ${when(daily, (statement) => html`<div class="columns narrow">${list.budgets.map((budget) => html`<${BurnUp} budget=${budget} list=${list} days=${statement.lines} />`)}</div>`)}
    <${Pager} count=${list.budget_count} limit=${limit} />`;
}

/** @param {{budget: Budget, list: BudgetList, days: Line[]}} props */
function BurnUp({ budget, list, days }) {
  const { currency, period } = list;
  const jobs = to("jobs", { ...during({ month: period }), tz: list.zone, rate: "", currency: "", where: `account=${budget.account}` });
  const unpriced = budget.unpriced_gpu_seconds !== "0" && `, and ${hours(budget.unpriced_gpu_seconds)} GPU-hours with no price`;
  const stats = [
    { name: "Spent", value: money(budget.spent), href: jobs, note: budget.percent && html`${budget.percent}%${unpriced}` },
    { name: "Forecast", value: money(budget.forecast), href: jobs, note: budget.runs_out && `runs out ${budget.runs_out.slice(5, 10)}` },
    { name: "A day", value: money(budget.burn_per_day), href: jobs },
  ];
  const own = days.filter(({ key }) => key.account?.toLowerCase() === budget.account.toLowerCase());
  const dates = datesOf(period);
  const chart = html`<${Chart} bare lines label="Spending of ${budget.account}" names=${dates.map((date) => date.slice(5))} height=${150}
    series=${seriesOf(budget, dates, own, list.as_of)} unit=" ${currency}" address=${() => jobs} />`;
  return html`<${Card} title=${budget.account} note="${money(budget.budget, currency)} a month${budget.from ? `, from ${budget.from}` : ""}" actions=${badge(...states[budget.state])}>
    <${Stats} stats=${stats} />${budget.spent !== null && chart}
  <//>`;
}

/** @param {string} month YYYY-MM */
function datesOf(month) {
  const length = new Date(Date.UTC(Number(month.slice(0, 4)), Number(month.slice(5)), 0)).getUTCDate();
  return Array.from({ length }, (_, i) => `${month}-${String(i + 1).padStart(2, "0")}`);
}

/** @param {Budget} budget @param {string[]} dates @param {Line[]} days @param {string} now @returns {import("../parts/chart.js").Series[]} */
function seriesOf({ spent, forecast, budget }, dates, days, now) {
  const past = dates.filter((date) => date <= now.slice(0, 10));
  const [today, last] = [past.length - 1, dates.length - 1];
  /** @param {string} date */
  const upTo = (date) => sum(days.flatMap(({ key, cost }) => (cost !== null && (key.day ?? "") <= date ? cost : [])));
  // Days are rounded on their own, so the budget's own figure ends the line.
  const totals = past.map((date, i) => (i === today ? (spent ?? "0") : upTo(date)));
  const ahead = dates.map((_, i) =>
    i < today || today === last ? null : Number(spent) + ((Number(forecast) - Number(spent)) * (i - today)) / (last - today),
  );
  return [
    {
      ...lines[0],
      values: dates.map((_, i) => (i <= today ? Number(totals[i]) : null)),
      texts: totals.map(grouped),
      sparse: true,
      filled: true,
    },
    {
      ...lines[1],
      values: ahead,
      texts: ahead.map((value, i) => (i === last ? money(forecast) : `about ${grouped(Math.round(value ?? 0))}`)),
      sparse: true,
    },
    { ...lines[2], values: dates.map(() => Number(budget)), texts: dates.map(() => grouped(budget)) },
  ];
}
