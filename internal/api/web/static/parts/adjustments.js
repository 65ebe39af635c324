import { useState } from "preact/hooks";
import { fresh, useAnswer } from "../lib/answer.js";
import { call, messageOf, posting } from "../lib/api.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { during, to, toJob } from "../lib/route.js";
import { hours, money, title } from "../lib/spell.js";
import { badge, Card, Form, link, NameField } from "./layout.js";
import { Pager, pageOf, table } from "./table.js";

const limit = 25;

/** @param {string} amount */
export const signed = (amount) => (amount.startsWith("-") ? `−${money(amount.slice(1))}` : `+${money(amount)}`);

/** @param {Adjustment} adjustment */
function corrected({ corrects, account }) {
  if (!corrects) return "–";
  const where = [`account=${account ?? ""}`, ...(corrects.model ? [`model=${corrects.model}`] : [])];
  return link(to("jobs", { ...during({ month: corrects.period }), where }), [corrects.period, corrects.model].filter(Boolean).join(", "));
}

/** A job that is gone from the line is shown as the closed month has it. @param {Adjustment} adjustment */
function jobLinks({ jobs, corrects }) {
  if (!jobs) return "–";
  /** @param {ledger_AdjustedJob} job */
  const address = ({ id, cluster, removed }) =>
    removed ? to("costs", { ...during({ month: corrects?.period }), by: "job,account", where: `job=${id}` }) : toJob(id, cluster);
  const links = jobs.map((job, i) => html`${i > 0 && ", "}${link(address(job), job.id)}`);
  return jobs.length <= 5 ? links : html`<details><summary>Show them</summary>${links}</details>`;
}

/** @param {{period: string, adjustments: Adjustment[], currency: string | null}} props */
export function Adjustments({ period, adjustments, currency }) {
  if (adjustments.length === 0) return null;
  return html`<${Card} title="Adjustments billed in ${period}" note="A closed month never changes. What came late or was wrong is billed in the next open one.">
    ${table("Adjustments", pageOf(adjustments, limit, "adjustments"), [
      ["Account", ({ account }) => account ?? "(none)"],
      ["Kind", ({ kind }) => badge(title(kind).toLowerCase())],
      ["Corrects", corrected],
      ["Why", ({ reason, by }) => html`${reason} <span class="quiet">by ${by}</span>`, "prose"],
      adjustments.some(({ jobs }) => jobs) && ["Jobs", jobLinks, "wraps"],
      [
        "GPU-hours",
        ({ gpu_seconds: seconds }) => (seconds === null ? "–" : (seconds.startsWith("-") ? "−" : "+") + hours(seconds.replace("-", ""))),
        "figure",
      ],
      [currency ?? "Amount", ({ amount }) => (amount === null ? "unpriced" : signed(amount)), "figure"],
    ])}
    <${Pager} count=${adjustments.length} limit=${limit} name="adjustments" />
  <//>`;
}

const keyName = "gputally-adjustment";

/** It lasts until the server has answered, even through a reload, so sending again after a lost answer files nothing more. */
function pendingKey() {
  const key = sessionStorage.getItem(keyName) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  sessionStorage.setItem(keyName, key);
  return key;
}

/** @param {{period: string, closedMonths: string[], currency: string}} props */
export function Adjuster({ period, closedMonths, currency }) {
  const [filed, setFiled] = useState(0);
  /** @type {Answer<Statement>} */
  const { data: everyone } = useAnswer("statement", { by: "account", limit: 1000 }, fresh.never);
  /** @param {Record<string, string>} fields */
  async function file({ sign, amount, ...fields }) {
    try {
      await call("adjustments", {}, posting({ ...fields, amount: sign + amount, month: period, key: pendingKey() }));
    } catch (error) {
      if (!messageOf(error).includes("has that key")) throw error;
      sessionStorage.removeItem(keyName);
      announce("resync");
      throw new Error("The one that you sent before was filed, though its answer was lost. Send this one again to file it too.");
    }
    sessionStorage.removeItem(keyName);
    setFiled(filed + 1);
    announce("resync");
  }
  return html`<details class="card">
    <summary><b>File a credit or a charge for ${period}</b> <span class="quiet">It cannot be taken back, only offset by another.</span></summary>
    <${Form} key=${filed} send=${file}>
      <select name="sign" aria-label="Kind"><option value="-">Credit</option><option value="">Charge</option></select>
      <input name="account" aria-label="Account" placeholder="Account" list="accounts" size="14" required autocomplete="off" />
      <datalist id="accounts">${everyone?.lines.map(({ key }) => key.account && html`<option value=${key.account} />`)}</datalist>
      <input name="amount" aria-label="Amount" placeholder=${currency} inputmode="decimal" pattern="\\d+(\\.\\d+)?" size="9" required autocomplete="off" />
      ${
        closedMonths.length > 0 &&
        html`<select name="corrects" aria-label="The month that it corrects">
          <option value="">Corrects no month</option>${closedMonths.map((month) => html`<option value=${month}>Corrects ${month}</option>`)}
        </select>`
      }
      <input class="grow" name="reason" aria-label="Reason" placeholder="Why, as the invoice will say" maxlength="1000" required autocomplete="off" />
      <${NameField} />
      <button class="primary">File it</button>
    <//>
  </details>`;
}
