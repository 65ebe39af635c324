import { useState } from "preact/hooks";
import { useAnswer } from "../lib/answer.js";
import { grouped, instant } from "../lib/format.js";
import { html } from "../lib/html.js";
import { postAndRefresh } from "../lib/live.js";
import { mayWrite } from "../lib/session.js";
import { Form, ReasonField } from "./forms.js";
import { badge, Card, showAnswer } from "./layout.js";
import { Pager, pageParams, table } from "./table.js";

const limit = 10;

/** Lists the files that records came from, and lets an admin withdraw one. */
export function Imports() {
  /** @type {Answer<wire_ImportList>} */
  const answer = useAnswer("imports", pageParams(limit, "imports"));
  const [chosen, choose] = useState(/** @type {wire_Import | null} */ (null));
  if (answer.data?.import_count === 0) return null;
  return html`<${Card} title="Imported files" note="Latest first. Samples and steps are not listed.">
    ${showAnswer(answer, (list) => html`<${ImportTable} list=${list} withdraw=${choose} />`)}
    ${chosen && html`<${WithdrawalForm} key=${chosen.id} file=${chosen} done=${() => choose(null)} />`}
  <//>`;
}

/** @param {{list: wire_ImportList, withdraw: (file: wire_Import) => void}} props */
function ImportTable({ list, withdraw }) {
  /** @param {wire_Import} file */
  function stateCell(file) {
    if (file.withdrawn) {
      const { by, reason } = file.withdrawn;
      return html`${badge("withdrawn")}<div class="quiet">by ${by}${reason && `: ${reason}`}</div>`;
    }
    if (!mayWrite()) return badge("counts", "good");
    return html`<button type="button" class="small" aria-label="Withdraw import ${file.id}"
      onClick=${() => withdraw(file)}>Withdraw…</button>`;
  }
  return html`
    ${table("Imports", list.imports, [
      ["File", ({ file, kind }) => html`${file}<div class="quiet">${kind}</div>`, "wraps"],
      ["Received", ({ received, by }) => html`${instant(received)}<div class="quiet">by ${by}</div>`, "minor"],
      ["Covers", coversCell, "minor"],
      ["Read in", ({ zone }) => zone || "–", "minor"],
      ["Records", recordsCell, "figure"],
      ["State", stateCell, "wraps"],
    ])}
    <${Pager} count=${list.import_count} limit=${limit} name="imports" />`;
}

/** @param {wire_Import} file */
function coversCell({ from, to }) {
  if (!from || !to) return "–";
  return `${instant(from).slice(0, 10)} to ${instant(to).slice(0, 10)}`;
}

/** @param {wire_Import} file */
function recordsCell({ records, unreadable }) {
  const warning = unreadable > 0 && html`<div class="failed">${grouped(unreadable)} unreadable</div>`;
  return html`${grouped(records)}${warning}`;
}

/** @param {{file: wire_Import, done: () => void}} props */
function WithdrawalForm({ file, done }) {
  /** @param {Record<string, string>} fields */
  async function withdraw({ reason }) {
    await postAndRefresh(`imports/${file.id}/withdraw`, { reason });
    done();
  }
  return html`
    <p class="notice warn">
      The records of <b>${file.file}</b> will no longer count.${" "}
      What that changes in a closed month becomes an adjustment.
    </p>
    <${Form} send=${withdraw}>
      <${ReasonField} hint="Why it is withdrawn" />
      <button type="button" onClick=${done}>Keep it</button>
      <button class="primary">Withdraw it</button>
    <//>`;
}
