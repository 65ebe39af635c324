// Changes the price book. Nothing is put in force before its preview has been shown.

import { useState } from "preact/hooks";
import { fresh, useAnswer } from "../lib/answer.js";
import { call, posting } from "../lib/api.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { update } from "../lib/session.js";
import { hours, money, windowOf } from "../lib/spell.js";
import { signed } from "./adjustments.js";
import { Action, Card, Form, when } from "./layout.js";
import { Pager, pageOf, table } from "./table.js";

const accountsPerPage = 15;

/** A book, and the version that it was made of, if any. @typedef {{name: string, file?: string, yaml: string, replaces?: number}} Proposal */

/** @type {Proposal | null} */
let proposal = null;

/** Shows what a book would do, on the page of prices. @param {Proposal | null} next */
export function propose(next) {
  proposal = next;
  update();
}

/** @param {{book: server_PriceBookText}} props */
export function PriceEditor({ book }) {
  // The version that is being edited stays, even if another comes into force meanwhile.
  const [base, setBase] = useState(/** @type {server_PriceBookText | null} */ (null));
  function finish() {
    setBase(null);
    propose(null);
  }
  const start = html`<div class="toolbar"><button type="button" class="primary" onClick=${() => setBase(book)}>Edit the prices</button></div>`;
  return html`${base ? html`<${PriceForm} book=${base} cancel=${finish} />` : !proposal && start}
    ${proposal && html`<${Preview} key=${JSON.stringify(proposal)} proposed=${proposal} finish=${finish} />`}`;
}

/** @type {[key: "model" | "slice" | "pool" | "qos" | "from" | "rate" | "cost", name: string, hint: string][]} */
const columns = [
  ["model", "Model", "any"],
  ["slice", "Slice", "whole"],
  ["pool", "Pool", "any"],
  ["qos", "QoS", "any"],
  ["from", "From", "always"],
  ["rate", "Rate", ""],
  ["cost", "Own cost", ""],
];

/** @type {pricing_FormEntry} */
const blank = { place: 0, model: "", slice: "", pool: "", qos: "", from: "", rate: "", cost: "", other: "" };

/** @param {{book: server_PriceBookText, cancel: () => void}} props */
function PriceForm({ book, cancel }) {
  const [entries, setEntries] = useState(book.form.entries.length > 0 ? book.form.entries : [blank]);
  const [currency, setCurrency] = useState(book.form.currency);
  /** A preview must never be of other prices than the form shows. @param {pricing_FormEntry[]} next */
  function edit(next) {
    setEntries(next);
    if (proposal) propose(null);
  }
  async function preview() {
    const asked = { form: { currency, entries }, replaces: book.version };
    const { yaml } = await (await call("prices/preview", {}, posting(asked))).json();
    propose({ name: "these prices", yaml, replaces: book.version });
  }
  /** @param {Event} event */
  const typed = (event) => /** @type {HTMLInputElement} */ (event.currentTarget).value;
  /** @param {Event} event */
  function changeCurrency(event) {
    setCurrency(typed(event));
    edit(entries);
  }
  /** @type {import("./table.js").Column<number>[]} */
  const fields = columns.map(([key, name, hint]) => [
    name,
    (row) =>
      html`<input name="${key}${row + 1}" aria-label="${name}, row ${row + 1}" placeholder=${hint} value=${entries[row][key]} autocomplete="off"
        onInput=${(/** @type {Event} */ event) => edit(entries.with(row, { ...entries[row], [key]: typed(event) }))} />`,
  ]);
  /** @param {number} row */
  function buttons(row) {
    const { model, slice, pool, qos, rate } = entries[row];
    const dated = { ...blank, model, slice, pool, qos, rate, from: firstOfNextMonth() };
    return html`<button type="button" class="small" onClick=${() => edit(entries.toSpliced(row + 1, 0, dated))}>Change from a date</button>
      ${" "}<button type="button" class="small" aria-label="Remove row ${row + 1}" onClick=${() => edit(entries.toSpliced(row, 1))}>Remove</button>`;
  }
  const note =
    "Amounts are for a GPU-hour. An entry with no date prices all the time that is not closed. To change a price from a day on, keep its entry and add a dated one.";
  return html`<${Card} title="Edit the prices" note=${note}>
    <${Form} look="rows" send=${preview}>
      ${table(
        "Entries",
        [...entries.keys()],
        [
          ["Row", (row) => row + 1, "faint"],
          ...fields,
          entries.some(({ other }) => other) && ["Also", (row) => entries[row].other, "faint"],
          ["Actions", buttons],
        ],
      )}
      <div class="toolbar">
        <button type="button" onClick=${() => edit([...entries, blank])}>Add an entry</button>
        <label class="inline grow">Currency <input name="currency" size="5" value=${currency} required onInput=${changeCurrency} /></label>
        <button type="button" onClick=${cancel}>Cancel</button>
        <button class="primary">Preview</button>
      </div>
    <//>
  <//>`;
}

function firstOfNextMonth() {
  const now = new Date();
  return new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + 1)).toJSON().slice(0, 10);
}

/** @param {{proposed: Proposal, finish: () => void}} props */
function Preview({ proposed: { name, file, yaml, replaces }, finish }) {
  /** @type {Answer<server_PricePreview>} */
  const answer = useAnswer("prices/preview", {}, fresh.never, { yaml });
  const preview = answer.error ? null : answer.data;
  async function apply() {
    await call("prices", {}, posting({ yaml, replaces: replaces ?? preview?.replaces, file }));
    finish();
    announce("resync");
  }
  const actions = html`<button type="button" onClick=${() => propose(null)}>Leave the prices as they are</button>
    ${preview && html`<${Action} look="primary" run=${apply}>Put them in force<//>`}`;
  const note = preview && `Nothing has changed yet. This is the time that is not closed: ${windowOf(preview)}.`;
  return html`<${Card} title="What ${name} would do" note=${note} actions=${actions}>
    ${when(answer, (data) => html`<${Changes} preview=${data} /><details><summary>The whole book</summary><pre>${data.yaml}</pre></details>`)}
  <//>`;
}

/** @param {{preview: server_PricePreview}} props */
function Changes({ preview: { accounts, total, currency_before: before, currency_after: after } }) {
  if (accounts.length === 0) return html`<p class="quiet">No job has held a GPU in that time, so no bill changes so far.</p>`;
  /** @param {string | null} amount @param {string} unpriced */
  const owed = (amount, unpriced) =>
    amount === null
      ? "unpriced"
      : html`${money(amount)}${unpriced !== "0" && html`<div class="failed">${hours(unpriced)} GPU-hours unpriced</div>`}`;
  return html`${table(
    "Before and after",
    pageOf(accounts, accountsPerPage, "changes"),
    [
      ["Account", (row) => (row === total ? "Total" : (row.account ?? "(none)"))],
      [`Before ${before ?? ""}`, (row) => owed(row.before, row.unpriced_gpu_seconds_before), "figure"],
      [`After ${after}`, (row) => owed(row.after, row.unpriced_gpu_seconds_after), "figure"],
      ["Change", ({ change }) => (Number(change) === 0 ? "–" : signed(String(change))), "figure"],
    ],
    total,
  )}<${Pager} count=${accounts.length} limit=${accountsPerPage} name="changes" />`;
}
