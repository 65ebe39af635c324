import { call, postJSON } from "../lib/api.js";
import { count, money } from "../lib/format.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { during, go, here } from "../lib/route.js";
import { mayWrite } from "../lib/session.js";
import { Form, NameField, ReasonField } from "./forms.js";
import { Card, link, listItems, remark } from "./layout.js";

/**
 * @param {string[]} doubts
 * @param {string} heading
 */
function doubtList(doubts, heading) {
  if (doubts.length === 0) return null;
  return html`<div class="notice warn"><b>${heading}</b><ul>${listItems(doubts)}</ul></div>`;
}

/**
 * Shows the doubts about a month's money and, if the user can close the month, the form for that.
 * @param {{list: InvoiceList, next: string | null}} props next is the next month to be closed
 */
export function Closing({ list, next }) {
  const { period, doubts, obstacle } = list;
  if (list.closed) return doubtList(doubts, `${period} was closed in spite of:`);

  const notices = doubtList(doubts, `${count(doubts.length, "doubt")} could change the money:`);
  if (!mayWrite()) return notices;
  if (obstacle) {
    const nextMonth = link(here(during({ month: next ?? "last" })), `See ${next ?? "last month"}`);
    return html`
      ${notices}
      <p class="notice plain">It cannot be closed: ${obstacle}. ${next !== period && nextMonth}</p>`;
  }

  const due = `${money(list.due, list.currency)} is due on ${count(list.invoice_count, "invoice")}.`;
  const warning =
    list.invoice_count === 1 ? "It never changes once the month is closed." : "They never change once it is closed.";
  return html`<${Card} title="Close ${period}" note="${due} ${warning}">
    ${notices || remark("Nothing is in doubt.")}
    <${ClosingForm} list=${list} />
  <//>`;
}

/**
 * Closes exactly the drafts that are shown.
 * @param {{list: InvoiceList}} props
 */
function ClosingForm({ list: { period, doubts, draft, spread } }) {
  /** @param {Record<string, string>} fields */
  async function close({ force, sure: _, ...signature }) {
    try {
      await call("periods", {}, postJSON({ ...signature, month: period, draft, spread, force: Boolean(force) }));
      go(here({ ...during({ month: period }), spread: "" }));
    } finally {
      // The page also refreshes after a refusal, because the drafts may have changed.
      announce("resync");
    }
  }
  const confirmation =
    doubts.length > 0
      ? { name: "force", text: "Close it in spite of these" }
      : { name: "sure", text: "I have checked the drafts" };
  // The key clears the checkbox when the drafts or the doubts change.
  const key = draft + doubts.join();
  return html`<${Form} send=${close}>
    <label class="inline">
      <input key=${key} type="checkbox" name=${confirmation.name} required /> ${confirmation.text}
    </label>
    <${ReasonField} label="Note" hint="A note for the books" required=${false} />
    <${NameField} />
    <button class="primary">Close ${period} for good</button>
  <//>`;
}
