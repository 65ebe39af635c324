// Tables, and paging through them.

import { count, grouped } from "../lib/format.js";
import { html } from "../lib/html.js";
import { here, param } from "../lib/route.js";
import { buttonLink, markMissing } from "./layout.js";

/**
 * A Column's look is a list of CSS classes, such as "figure" for numbers, "prose" for text that wraps, "bar", or
 * "minor" for a column that a phone leaves out. A cell that returns null is shown as unknown.
 * @template Row
 * @typedef {[name: string, cell: (row: Row) => Children, look?: string]} Column
 */

/**
 * @template Row
 * @param {string} label
 * @param {Row[]} rows
 * @param {(Column<Row> | false | null)[]} optionalColumns those that are false or null are skipped
 * @param {Row} [total] the row of the footer
 */
export function table(label, rows, optionalColumns, total) {
  const columns = optionalColumns.filter((column) => !!column);
  const headings = columns.map(([name, , look]) => html`<th scope="col" class=${look}>${name}</th>`);
  /** @param {Row} row */
  function tableRow(row) {
    const cells = columns.map(([name, cell, look]) => {
      const content = cell(row);
      const isBlank = content === "–" || undefined;
      return html`<td class=${look} data-name=${name} data-blank=${isBlank}>${markMissing(content)}</td>`;
    });
    return html`<tr>${cells}</tr>`;
  }
  return html`<div class="scroll" tabindex="0" role="group" aria-label=${label}>
    <table>
      <thead><tr>${headings}</tr></thead>
      <tbody>${rows.map(tableRow)}</tbody>
      ${total && html`<tfoot>${tableRow(total)}</tfoot>`}
    </table>
  </div>`;
}

/**
 * Returns the parameters that ask the server for the current page of a list.
 * @param {number} limit
 * @param {string} [name] the URL parameter that holds the offset
 * @returns {Params}
 */
export const pageParams = (limit, name = "offset") => ({ limit, offset: param(name) });

/**
 * Returns the current page of a list that the server has sent whole.
 * @template Row
 * @param {Row[]} rows
 * @param {number} limit
 * @param {string} [name] the URL parameter that holds the offset
 */
export function pageOf(rows, limit, name = "offset") {
  const offset = Number(param(name));
  return rows.slice(offset, offset + limit);
}

/** @param {{count: number, limit: number, name?: string}} props */
export function Pager({ count, limit, name = "offset" }) {
  const offset = Number(param(name));
  if (count <= limit && offset === 0) return null;
  /**
   * Keeps the offset of the page's main list, which here() would reset.
   * @param {number} target
   */
  const addressAt = (target) => here({ offset: param("offset"), [name]: target > 0 ? target : "" });
  const first = Math.min(offset + 1, count);
  const last = Math.min(offset + limit, count);
  return html`<p class="pager">
    <span class="quiet">${grouped(first)} to ${grouped(last)} of ${grouped(count)}</span>
    ${offset > 0 && buttonLink(addressAt(Math.min(offset, count) - limit), "Previous")}
    ${last < count && buttonLink(addressAt(last), "Next")}
  </p>`;
}
