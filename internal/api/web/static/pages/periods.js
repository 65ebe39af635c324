import { useState } from "preact/hooks";
import { useAnswer } from "../lib/answer.js";
import { call, download } from "../lib/api.js";
import { html } from "../lib/html.js";
import { during, go, here, param, to } from "../lib/route.js";
import { mayWrite, seesAll } from "../lib/session.js";
import { clock, count, grouped, hours, instant, money, sum } from "../lib/spell.js";
import { Adjuster, Adjustments, signed } from "../parts/adjustments.js";
import { Closing } from "../parts/closing.js";
import { Action, badge, Card, changed, Empty, Heading, link, Warnings, when } from "../parts/layout.js";
import { Pager, page, pageOf, table } from "../parts/table.js";

const [periodsPerPage, invoicesPerPage] = [12, 50];

export function Periods() {
  /** @type {Answer<server_PeriodList>} */
  const closed = useAnswer(seesAll() ? "periods" : null);
  /** @type {Answer<InvoiceList>} */
  const invoices = useAnswer("invoices", { month: param("month"), spread: param("spread"), ...page(invoicesPerPage) });
  const answer = seesAll()
    ? closed.data && summary(closed.data)
    : invoices.data && `${invoices.data.period} is ${invoices.data.closed ? "closed" : "still open"}.`;
  return html`<${Heading} question="What has been billed for good?" answer=${answer} />
    ${seesAll() && when(closed, (list) => html`<${Closed} list=${list} chosen=${invoices.data?.period} />`)}
    ${when(invoices, (list) => html`<${Month} list=${list} books=${closed.data} />`)}`;
}

/** @param {server_PeriodList} list */
function summary({ periods, next }) {
  const last = periods.at(-1);
  if (!last) return "Nothing: no month is closed.";
  return `${last.period} is closed, with ${money(last.due, last.currency)} due on ${count(last.invoice_count, "invoice")}. Corrections go on ${next}.`;
}

/** @param {string} month @param {Params} [filter] */
const jobsOf = (month, filter) => to("jobs", { ...during({ month }), rate: "", currency: "", ...filter });

/** @param {{list: server_PeriodList, chosen?: string}} props */
function Closed({ list: { periods, next }, chosen }) {
  const [checks, setChecks] = useState(/** @type {billing_Verification[]} */ ([]));
  if (!next) {
    return html`<${Empty} title="No month is closed">Once a month is over and its drafts are right, close it. Its invoices then never change.<//>`;
  }
  const verify = async () => setChecks((await (await call("periods/verify")).json()).periods);
  /** @param {ClosedPeriod} period */
  function state({ period }) {
    const check = checks.find((other) => other.period === period);
    return check ? badge(check.ok ? "verified" : "differs", check.ok ? "good" : "bad") : badge("closed");
  }
  /** @param {string} month */
  const name = (month) => link(here(during({ month })), month === chosen ? html`<b>${month}</b>` : month);
  const actions = html`<a class="button" href=${here(during({ month: next }))}>Drafts of ${next}</a><${Action} run=${verify}>Verify<//>`;
  return html`<${Card} title="Closed months" note="Verify works each out again from its records, and compares every figure." actions=${actions}>
    ${table("Closed months", pageOf(periods.toReversed(), periodsPerPage, "periods"), [
      ["Month", ({ period }) => name(period)],
      ["State", state],
      ["Closed", (p) => html`${instant(p.closed_at).slice(0, 16)} <span class="quiet">by ${p.by}</span>`, "minor"],
      ["Digest", ({ digest }) => html`<code title=${digest}>${digest.replace(/^\w+:/, "").slice(0, 12)}</code>`, "minor"],
      ["GPU-hours", (p) => link(jobsOf(p.period, { tz: p.zone }), hours(p.gpu_seconds)), "figure minor"],
      ["Usage", (p) => link(jobsOf(p.period, { tz: p.zone }), money(p.cost)), "figure minor"],
      ["Adjustments", (p) => link(here(during({ month: p.period })), grouped(p.adjustment_count)), "figure minor"],
      ["Due", (p) => link(here(during({ month: p.period })), money(p.due, p.currency)), "figure"],
    ])}
    <${Pager} count=${periods.length} limit=${periodsPerPage} name="periods" />
    ${checks.map(({ period, differences }) => differences.length > 0 && html`<div class="notice bad" role="alert">${period}:<ul>${differences.map((text) => html`<li>${text}</li>`)}</ul></div>`)}
  <//>`;
}

/** @param {{list: InvoiceList, books: server_PeriodList | null}} props */
function Month({ list, books }) {
  const { period, currency, closed } = list;
  const next = books?.next ?? null;
  const closedMonths = books?.periods.map((p) => p.period).toReversed() ?? [];
  const adjustable = mayWrite() && books && currency && !closed && period >= (next ?? "");
  const nothing = html`<${Empty} title="Nothing to bill in ${period}">Choose another month at the top.<//>`;
  return html`${list.invoice_count === 0 ? nothing : html`<${Invoices} list=${list} />`}
    <${Adjustments} period=${period} currency=${currency} adjustments=${list.adjustments} />
    ${adjustable && html`<${Adjuster} period=${period} currency=${currency} closedMonths=${closedMonths} />`}
    <${Warnings} open=${!closed} warnings=${[...new Set([...list.warnings, ...list.remarks])]} />
    <${Closing} list=${list} next=${next} />`;
}

/** @param {{list: InvoiceList}} props */
function Invoices({ list }) {
  const { period, currency, invoices, closed } = list;
  /** @param {string} format @param {string} [account] */
  const save = (format, account) => () => download("invoices", { month: period, spread: String(list.spread), format, account });
  /** @param {billing_Invoice} invoice @param {string} text */
  const jobs = ({ account }, text) => link(jobsOf(period, { tz: list.zone, where: `account=${account ?? ""}` }), text);
  const spreading = html`<label class="inline">Unallocated GPUs
    <select name="spread" value=${String(list.spread)} onChange=${changed((spread) => go(here({ spread })))}>
      <option value="false">not charged</option><option value="true">spread</option>
    </select></label>`;
  const actions = html`${!closed && mayWrite() && spreading}
    <span class="quiet">Download</span><${Action} run=${save("csv")}>CSV<//><${Action} run=${save("html")}>HTML<//>`;
  const state = closed
    ? `Closed ${clock(list.closed_at)}, ${list.zone}.`
    : `Drafts, in ${list.zone}. They change until the month is closed.`;
  const note = list.spread ? `${state} They include the cost of unallocated GPUs.` : state;
  return html`<${Card} title="Invoices of ${period}" note=${note} actions=${actions}>
    ${table("Invoices", invoices, [
      ["Account", (invoice) => jobs(invoice, invoice.account ?? "(none)")],
      ["Models", ({ lines }) => lines.map(({ model }) => model ?? "unknown").join(", ") || "–", "faint minor"],
      ["GPU-hours", (invoice) => jobs(invoice, hours(sum(invoice.lines.map((line) => line.gpu_seconds)))), "figure minor"],
      [
        "Usage",
        (invoice) => (invoice.lines.length === 0 ? "–" : invoice.usage ? jobs(invoice, money(invoice.usage)) : "unpriced"),
        "figure minor",
      ],
      ["Adjustments", ({ adjustments }) => adjusted(adjustments), "figure minor"],
      [`Due ${currency ?? ""}`, (invoice) => (invoice.due ? html`<b>${jobs(invoice, money(invoice.due))}</b>` : "unpriced"), "figure"],
      ["Invoice", ({ account }) => account && html`<${Action} look="small" run=${save("html", account)}>HTML<//>`, "figure"],
    ])}
    <${Pager} count=${list.invoice_count} limit=${invoicesPerPage} />
  <//>`;
}

/** @param {Adjustment[]} adjustments */
function adjusted(adjustments) {
  const amounts = adjustments.flatMap(({ amount }) => amount ?? []);
  if (amounts.length > 0) return signed(sum(amounts));
  return adjustments.length > 0 ? "unpriced" : "–";
}
