import { html } from "../lib/html.js";
import { here, param } from "../lib/route.js";
import { grouped } from "../lib/spell.js";
import { known } from "./layout.js";

/**
 * A column's looks are classes: "figure", "prose" for text that wraps, "bar", or "minor" for one that a phone leaves out.
 * @template Row
 * @typedef {[name: string, cell: (row: Row) => Children, look?: string]} Column
 */

/**
 * @template Row
 * @param {string} label
 * @param {Row[]} rows
 * @param {(Column<Row> | false | null)[]} wanted
 * @param {Row} [total]
 */
export function table(label, rows, wanted, total) {
  const columns = wanted.filter((column) => !!column);
  /** @param {Children} content @param {string} name @param {string} [look] */
  const data = (content, name, look) =>
    html`<td class=${look} data-name=${name} data-blank=${content === "–" || undefined}>${known(content)}</td>`;
  /** @param {Row} row */
  const line = (row) => html`<tr>${columns.map(([name, cell, look]) => data(cell(row), name, look))}</tr>`;
  return html`<div class="scroll" tabindex="0" role="group" aria-label=${label}>
    <table>
      <thead><tr>${columns.map(([name, , look]) => html`<th scope="col" class=${look}>${name}</th>`)}</tr></thead>
      <tbody>${rows.map(line)}</tbody>
      ${total && html`<tfoot>${line(total)}</tfoot>`}
    </table>
  </div>`;
}

/** @param {number} limit @param {string} [name] of the URL's parameter @returns {Params} */
export const page = (limit, name = "offset") => ({ limit, offset: param(name) });

/** The page of a list that is here whole. @template Row @param {Row[]} rows @param {number} limit @param {string} [name] */
export const pageOf = (rows, limit, name = "offset") => rows.slice(Number(param(name)), Number(param(name)) + limit);

/** @param {{count: number, limit: number, name?: string}} props */
export function Pager({ count, limit, name = "offset" }) {
  const from = Number(param(name));
  if (count <= limit && from === 0) return null;
  /** @param {number} offset @param {string} text */
  const turn = (offset, text) =>
    html`<a class="button" href=${here({ offset: param("offset"), [name]: offset > 0 ? offset : "" })}>${text}</a>`;
  return html`<p class="pager">
    <span class="quiet">${grouped(Math.min(from + 1, count))} to ${grouped(Math.min(from + limit, count))} of ${grouped(count)}</span>
    ${from > 0 && turn(Math.min(from, count) - limit, "Previous")}${from + limit < count && turn(from + limit, "Next")}
  </p>`;
}
