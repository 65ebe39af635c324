import { call, posting } from "../lib/api.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { during, go, here } from "../lib/route.js";
import { mayWrite } from "../lib/session.js";
import { count, money } from "../lib/spell.js";
import { Card, Form, link, NameField } from "./layout.js";

/** @param {string[]} doubts @param {string} title */
const doubtList = (doubts, title) =>
  doubts.length > 0 && html`<div class="notice warn"><b>${title}</b><ul>${doubts.map((text) => html`<li>${text}</li>`)}</ul></div>`;

/** What could change a month's money, and the way to close just the drafts that are shown. @param {{list: InvoiceList, next: string | null}} props */
export function Closing({ list, next }) {
  const { period, doubts, obstacle } = list;
  if (list.closed) return doubtList(doubts, `${period} was closed in spite of:`);
  const notices = doubtList(doubts, `${count(doubts.length, "doubt")} could change the money:`);
  if (!mayWrite()) return notices;
  if (obstacle) {
    const other = next !== period && link(here(during({ month: next ?? "last" })), `See ${next ?? "last month"}`);
    return html`${notices}<p class="notice plain">It cannot be closed: ${obstacle}. ${other}</p>`;
  }
  /** @param {Record<string, string>} fields */
  async function close({ force, sure: _, ...signature }) {
    try {
      await call("periods", {}, posting({ ...signature, month: period, draft: list.draft, spread: list.spread, force: Boolean(force) }));
      go(here({ ...during({ month: period }), spread: "" }));
    } finally {
      announce("resync"); // after a refusal too, since the drafts may have changed
    }
  }
  // A tick is for these very drafts and doubts.
  const shown = list.draft + doubts.join();
  const note = `${money(list.due, list.currency)} is due on ${count(list.invoice_count, "invoice")}. They never change once it is closed.`;
  return html`<${Card} title="Close ${period}" note=${note}>
    ${notices || html`<p class="quiet">Nothing is in doubt.</p>`}
    <${Form} send=${close}>
      ${
        doubts.length > 0
          ? html`<label class="inline"><input key=${shown} type="checkbox" name="force" required /> Close it in spite of these</label>`
          : html`<label class="inline"><input key=${shown} type="checkbox" name="sure" required /> I have checked the drafts</label>`
      }
      <input class="grow" name="reason" aria-label="Note" placeholder="A note for the books" maxlength="1000" autocomplete="off" />
      <${NameField} />
      <button class="primary">Close ${period} for good</button>
    <//>
  <//>`;
}
