// Edits the price book. Nothing is put in force before its preview has been shown.

import { useState } from "preact/hooks";
import { fresh, useAnswer } from "../lib/answer.js";
import { call, callJSON, postJSON } from "../lib/api.js";
import { gpuHours, money, signed, windowOf } from "../lib/format.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { Action, Form, inputValue } from "./forms.js";
import { Card, remark, showAnswer } from "./layout.js";
import { currentProposal, propose } from "./price-proposal.js";
import { Pager, pageOf, table } from "./table.js";

const accountsPerPage = 15;

/** @param {{book: wire_PriceBookText}} props */
export function PriceEditor({ book }) {
  // The form keeps the version that it started from, even if another comes into force meanwhile.
  const [edited, setEdited] = useState(/** @type {wire_PriceBookText | null} */ (null));
  const proposal = currentProposal();
  function finish() {
    setEdited(null);
    propose(null);
  }
  const editButton = html`<div class="toolbar">
    <button type="button" class="primary" onClick=${() => setEdited(book)}>Edit the prices</button>
  </div>`;
  return html`
    ${!edited && !proposal && editButton}
    ${edited && html`<${PriceForm} book=${edited} cancel=${finish} />`}
    ${proposal && html`<${Preview} key=${JSON.stringify(proposal)} proposal=${proposal} finish=${finish} />`}`;
}

const entryFields = /** @type {const} */ ([
  { key: "model", name: "Model", hint: "any" },
  { key: "slice", name: "Slice", hint: "whole" },
  { key: "pool", name: "Pool", hint: "any" },
  { key: "qos", name: "QoS", hint: "any" },
  { key: "from", name: "From", hint: "always" },
  { key: "rate", name: "Rate", hint: "" },
  { key: "cost", name: "Own cost", hint: "" },
]);

/** @type {pricing_FormEntry} */
const blankEntry = { place: 0, model: "", slice: "", pool: "", qos: "", from: "", rate: "", cost: "", other: "" };

/** @param {{book: wire_PriceBookText, cancel: () => void}} props */
function PriceForm({ book, cancel }) {
  const [entries, setEntries] = useState(book.form.entries.length > 0 ? book.form.entries : [blankEntry]);
  const [currency, setCurrency] = useState(book.form.currency);

  // Every edit drops the preview, which must never show other prices than the form does.
  function dropPreview() {
    if (currentProposal()) propose(null);
  }
  /** @param {pricing_FormEntry[]} next */
  function changeEntries(next) {
    setEntries(next);
    dropPreview();
  }
  /** @param {Event} event */
  function changeCurrency(event) {
    setCurrency(inputValue(event));
    dropPreview();
  }
  async function preview() {
    const request = { form: { currency, entries }, replaces: book.version };
    const { yaml } = await callJSON("prices/preview", {}, postJSON(request));
    propose({ name: "these prices", yaml, replaces: book.version });
  }

  const note =
    "Amounts are for a GPU-hour. An entry with no date prices all the time that is not closed. " +
    "To change a price from a day on, keep its entry and add a dated one.";
  return html`<${Card} title="Edit the prices" note=${note}>
    <${Form} look="rows" send=${preview}>
      <${EntryTable} entries=${entries} change=${changeEntries} />
      <div class="toolbar">
        <button type="button" onClick=${() => changeEntries([...entries, blankEntry])}>Add an entry</button>
        <label class="inline grow">
          Currency <input name="currency" size="5" value=${currency} required onInput=${changeCurrency} />
        </label>
        <button type="button" onClick=${cancel}>Cancel</button>
        <button class="primary">Preview</button>
      </div>
    <//>
  <//>`;
}

/** @param {{entries: pricing_FormEntry[], change: (entries: pricing_FormEntry[]) => void}} props */
function EntryTable({ entries, change }) {
  /**
   * @param {(typeof entryFields)[number]} field
   * @param {number} row
   */
  function inputCell({ key, name, hint }, row) {
    /** @param {Event} event */
    const onInput = (event) => change(entries.with(row, { ...entries[row], [key]: inputValue(event) }));
    return html`<input name="${key}${row + 1}" aria-label="${name}, row ${row + 1}" placeholder=${hint}
      value=${entries[row][key]} autocomplete="off" onInput=${onInput} />`;
  }
  /** @param {number} row */
  function actionsCell(row) {
    const { model, slice, pool, qos, rate } = entries[row];
    const dated = { ...blankEntry, model, slice, pool, qos, rate, from: firstOfNextMonth() };
    const addDated = () => change(entries.toSpliced(row + 1, 0, dated));
    const remove = () => change(entries.toSpliced(row, 1));
    return html`
      <button type="button" class="small" onClick=${addDated}>Change from a date</button>${" "}
      <button type="button" class="small" aria-label="Remove row ${row + 1}" onClick=${remove}>Remove</button>`;
  }
  /** @type {import("./table.js").Column<number>[]} */
  const inputColumns = entryFields.map((field) => [field.name, (row) => inputCell(field, row)]);
  const rows = [...entries.keys()];
  return table("Entries", rows, [
    ["Row", (row) => row + 1, "faint"],
    ...inputColumns,
    entries.some(({ other }) => other) && ["Also", (row) => entries[row].other, "faint"],
    ["Actions", actionsCell],
  ]);
}

function firstOfNextMonth() {
  const now = new Date();
  const first = new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + 1));
  return first.toJSON().slice(0, 10);
}

/** @param {{proposal: import("./price-proposal.js").Proposal, finish: () => void}} props */
function Preview({ proposal: { name, file, yaml, replaces }, finish }) {
  /** @type {Answer<wire_PricePreview>} */
  const answer = useAnswer("prices/preview", {}, fresh.never, { yaml });
  const preview = answer.error ? null : answer.data;
  async function apply() {
    await call("prices", {}, postJSON({ yaml, replaces: replaces ?? preview?.replaces, file }));
    finish();
    announce("resync");
  }
  /** @param {wire_PricePreview} data */
  const draw = (data) => html`
    <${Changes} preview=${data} />
    <details><summary>The whole book</summary><pre>${data.yaml}</pre></details>`;

  const actions = html`
    <button type="button" onClick=${() => propose(null)}>Leave the prices as they are</button>
    ${preview && html`<${Action} look="primary" run=${apply}>Put them in force<//>`}`;
  const note = preview && `Nothing has changed yet. This is the time that is not closed: ${windowOf(preview)}.`;
  return html`<${Card} title="What ${name} would do" note=${note} actions=${actions}>${showAnswer(answer, draw)}<//>`;
}

/**
 * @param {string | null} amount
 * @param {string} unpricedSeconds
 */
function owedCell(amount, unpricedSeconds) {
  if (amount === null) return "unpriced";
  const warning = unpricedSeconds !== "0" && html`<div class="failed">${gpuHours(unpricedSeconds)} unpriced</div>`;
  return html`${money(amount)}${warning}`;
}

/** @param {{preview: wire_PricePreview}} props */
function Changes({ preview: { accounts, total, currency_before: currencyBefore, currency_after: currencyAfter } }) {
  if (accounts.length === 0) return remark("No job has held a GPU in that time, so no bill changes so far.");
  /** @type {import("./table.js").Column<typeof total>[]} */
  const columns = [
    ["Account", (row) => (row === total ? "Total" : (row.account ?? "(none)"))],
    [`Before ${currencyBefore ?? ""}`, (row) => owedCell(row.before, row.unpriced_gpu_seconds_before), "figure"],
    [`After ${currencyAfter}`, (row) => owedCell(row.after, row.unpriced_gpu_seconds_after), "figure"],
    ["Change", ({ change }) => (Number(change) === 0 ? "–" : signed(String(change))), "figure"],
  ];
  return html`
    ${table("Before and after", pageOf(accounts, accountsPerPage, "changes"), columns, total)}
    <${Pager} count=${accounts.length} limit=${accountsPerPage} name="changes" />`;
}
