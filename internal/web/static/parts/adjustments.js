import { useState } from "preact/hooks";
import { call, posting } from "../lib/api.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { during, to } from "../lib/route.js";
import { session } from "../lib/session.js";
import { hours, money, title } from "../lib/spell.js";
import { badge, Card, Form, link } from "./layout.js";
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

/** @param {{period: string, adjustments: Adjustment[], currency: string | null}} props */
export function Adjustments({ period, adjustments, currency }) {
  if (adjustments.length === 0) return null;
  return html`<${Card} title="Adjustments billed in ${period}" note="A closed month never changes. What came late or was wrong is billed in the next open one.">
    ${table("Adjustments", pageOf(adjustments, limit, "adjustments"), [
      ["Account", ({ account }) => account ?? "(none)"],
      ["Kind", ({ kind }) => badge(title(kind).toLowerCase())],
      ["Corrects", corrected],
      ["Why", ({ reason, by }) => html`${reason} <span class="quiet">by ${by}</span>`, "prose"],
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

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** @param {{period: string, accounts: string[], currency: string}} props */
export function Adjuster({ period, accounts, currency }) {
  // With the same key, sending it again after a lost answer files nothing more.
  const [key, setKey] = useState(newKey);
  /** @param {Record<string, string>} fields */
  async function file({ sign, amount, ...fields }) {
    await call("adjustments", {}, posting({ ...fields, amount: sign + amount, month: period, key }));
    setKey(newKey());
    announce("resync");
  }
  return html`<details class="card">
    <summary><b>File a credit or a charge for ${period}</b> <span class="quiet">It cannot be taken back, only offset by another.</span></summary>
    <${Form} key=${key} send=${file}>
      <select name="sign" aria-label="Kind"><option value="-">Credit</option><option value="">Charge</option></select>
      <input name="account" aria-label="Account" placeholder="Account" list="accounts" size="14" required autocomplete="off" />
      <datalist id="accounts">${accounts.map((account) => html`<option value=${account} />`)}</datalist>
      <input name="amount" aria-label="Amount" placeholder=${currency} inputmode="decimal" pattern="\\d+(\\.\\d+)?" size="9" required autocomplete="off" />
      <input class="grow" name="reason" aria-label="Reason" placeholder="Why, as the invoice will say" maxlength="1000" required autocomplete="off" />
      ${!session.user && html`<input name="by" aria-label="Your name" placeholder="Your name" size="12" maxlength="200" required />`}
      <button class="primary">File it</button>
    <//>
  </details>`;
}
