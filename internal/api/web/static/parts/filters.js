import { useState } from "preact/hooks";
import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { filters, go, here, selection } from "../lib/route.js";
import { changed, submitted } from "./layout.js";

export const groupings = [
  "account",
  "user",
  "namespace",
  "queue",
  "pool",
  "qos",
  "model",
  "node",
  "job",
  "state",
  "outcome",
  "cluster",
  "day",
  "month",
];

/** The filters in force, and a form to add one. */
export function Filters() {
  const [key, setKey] = useState(groupings[0]);
  const [wanted, setWanted] = useState(false);
  /** @type {Answer<Statement>} */
  const values = useAnswer(wanted ? "statement" : null, { ...selection(), where: [], by: key, limit: 100 }, fresh.never);
  /** @param {Record<string, string>} fields */
  const add = ({ value }) => go(here({ where: [...new Set([...filters(), `${key}=${value}`])] }));
  return html`<form class="toolbar" key=${filters().join()} onSubmit=${submitted(add)}>
    <div class="joined">
      <select aria-label="Filter by" value=${key} onChange=${changed(setKey)}>${groupings.map((name) => html`<option>${name}</option>`)}</select>
      <input name="value" aria-label="Value to filter by" list="filter-values" placeholder="is…" size="14" required autocomplete="off" onFocus=${() => setWanted(true)} />
      <button>Filter</button>
    </div>
    <datalist id="filter-values">${values.data?.lines.map((line) => line.key[key] && html`<option value=${line.key[key]} />`)}</datalist>
    <${Chips} />
  </form>`;
}

export function Chips() {
  return filters().map(
    (filter) =>
      html`<a class="chip" title="Remove this filter" href=${here({ where: filters().filter((other) => other !== filter) })}>${filter} ×</a>`,
  );
}
